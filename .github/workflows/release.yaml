# A tag such as v0.3.0 publishes a release. It needs the variables IMAGE (with its registry) and REGISTRY_USER, and the
# secret REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.IMAGE }}

jobs:
  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(deploy/dist.sh version)"
      - name: Build for amd64 and arm64, and push
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker buildx create --use
          docker buildx build --file deploy/Dockerfile --platform linux/amd64,linux/arm64 \
            --tag "$IMAGE:${GITHUB_REF_NAME#v}" --push .

  plugin:
    strategy:
      matrix:
        include:
          # With musl, so that the plugin runs on a Linux that is older than the runner's.
          - {platform: linux_amd64, runner: ubuntu-24.04, triple: x86_64-unknown-linux-musl}
          - {platform: linux_arm64, runner: ubuntu-24.04-arm, triple: aarch64-unknown-linux-musl}
          - {platform: darwin_amd64, runner: macos-15, triple: x86_64-apple-darwin}
          - {platform: darwin_arm64, runner: macos-15, triple: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools && echo CC=musl-gcc >>"$GITHUB_ENV"
      - name: Build
        env:
          PLATFORM: ${{ matrix.platform }}
          TRIPLE: ${{ matrix.triple }}
        run: |
          rustup toolchain install 1.95 --profile minimal --target "$TRIPLE"
          cargo +1.95 build --locked --release --target "$TRIPLE" -p idlefirst-cli
          deploy/dist.sh plugin "target/$TRIPLE/release/kubectl-idlefirst" "$PLATFORM"
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.platform }}
          path: target/dist

  publish:
    needs: [image, plugin]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: plugin-*
          merge-multiple: true
          path: target/dist
      - name: Add the chart, the manifests and the checksums, and publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          home=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          deploy/dist.sh chart "$IMAGE"
          deploy/dist.sh krew "$home" "$home/releases/download/$GITHUB_REF_NAME"
          deploy/dist.sh checksums
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
