# What each pull request must pass. `make test` runs more, on a cluster of its own that needs Debian and root.
name: checks
on:
  pull_request:
permissions:
  contents: read
concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true
defaults:
  run:
    # Naming the shell turns on pipefail.
    shell: bash
env:
  RUSTUP_TOOLCHAIN: "1.95"
  # A single build gains nothing from incremental state.
  CARGO_INCREMENTAL: "0"

jobs:
  lints-and-unit-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - name: Install Rust
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
      # The hook's tests play a container with `unshare`, which Ubuntu allows only to root by default.
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # With one wrapper for all targets, the unit tests use what the lints have built.
      - run: make lint test-unit check-hook WRAPPER=clippy

  scenarios-on-kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      IDLEFIRST_TEST_KUBECONFIG: ${{ github.workspace }}/target/kind.conf
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - name: Install Rust, kind, kubectl and helm
        run: |
          export PATH=$RUNNER_TEMP/bin:$PATH
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          micromamba create -q -y -p "$RUNNER_TEMP/kind" -c conda-forge kubernetes-kind=0.31
          tools=$(tests/cluster/cluster tools)
          printf '%s\n' "$RUNNER_TEMP/bin" "$RUNNER_TEMP/kind/bin" "$tools" >>"$GITHUB_PATH"
      - name: Build the images
        run: make test-images PROFILE=dev
      # The scenarios copy this busybox into an image that has no C library, so it must be static.
      - name: Build busybox:test
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq busybox-static
          root=$RUNNER_TEMP/busybox
          mkdir -p "$root/bin"
          mkdir -m 1777 "$root/tmp"
          cp "$(command -v busybox)" "$root/bin/"
          "$root/bin/busybox" --install "$root/bin"
          tar -C "$root" -c . | docker import --change 'ENV PATH=/bin' - busybox:test
      - name: Start the cluster, and load the images
        run: |
          # Each node's kubelet and runtime take inotify instances, and the default is too few for several nodes.
          sudo sysctl fs.inotify.max_user_instances=1024
          kind create cluster --image kindest/node:v1.34.3 --kubeconfig "$IDLEFIRST_TEST_KUBECONFIG" --wait 5m --config - <<'YAML'
          apiVersion: kind.x-k8s.io/v1alpha4
          kind: Cluster
          nodes: [{role: control-plane}, {role: worker}, {role: worker}]
          YAML
          kubectl --kubeconfig "$IDLEFIRST_TEST_KUBECONFIG" wait nodes --all --for=condition=Ready --timeout=5m
          kind load image-archive target/image/idlefirst.tar
          kind load image-archive target/image/worker.tar
          kind load docker-image busybox:test
      - name: Run the main scenarios
        run: make test-own-cluster PROFILE=dev
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: test-logs
          path: target/test-logs
          if-no-files-found: ignore
