# shellcheck shell=bash
# Installs programs from conda-forge, Debian and npm. A lock lets clusters start side by side.

locked() {
  (
    flock 9
    "$@" >&2
  ) 9>"$TOOLS.lock"
}

# conda_install PREFIX PROGRAM PACKAGE...
conda_install() {
  [[ ! -x $1/bin/$2 ]] || return 0
  command -v micromamba >/dev/null || die "the test cluster needs micromamba on PATH; 'make test-unit' does not"
  echo "cluster: installing ${*:3} in $1"
  micromamba create -q -y -p "$1" -c conda-forge "${@:3}"
}

install_cluster_tools() {
  locked conda_install "$TOOLS" kubelet \
    "kubernetes-server=$VERSION" "kubernetes-node=$VERSION" "kubernetes-client=$VERSION" \
    etcd runc cni-plugins kubernetes-helm
}

install_network_tools() { locked debian_install; }

debian_install() {
  local downloads deb
  if [[ -x $TOOLS/deb/usr/bin/containerd ]] && hash iptables conntrack ip pgrep curl 2>/dev/null; then return; fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq iptables conntrack iproute2 procps curl >/dev/null
  [[ ! -x $TOOLS/deb/usr/bin/containerd ]] || return 0
  # Unpacked, not installed: the package would start a system service.
  downloads=$(mktemp -d)
  (cd "$downloads" && apt-get download -qq -o APT::Sandbox::User=root busybox-static containerd)
  for deb in "$downloads"/*.deb; do dpkg-deb -x "$deb" "$TOOLS/deb"; done
  rm -rf "$downloads"
}

# The server is conda-forge's, which comes without promtool. Debian has that in a package of its own from 13 on.
prometheus_install() {
  local downloads package=promtool
  conda_install "$1" prometheus prometheus
  [[ ! -x $1/bin/promtool ]] || return 0
  apt-get update -qq
  apt-cache show promtool 2>/dev/null | grep -q '^Version' || package=prometheus
  downloads=$(mktemp -d)
  (cd "$downloads" && apt-get download -qq -o APT::Sandbox::User=root "$package" && dpkg-deb -x ./*.deb .)
  mv "$downloads/usr/bin/promtool" "$1/bin/"
  rm -rf "$downloads"
}

dockerfile_linter_install() {
  conda_install "$1" npm nodejs
  [[ -x $1/bin/dockerfile-utils ]] || PATH=$1/bin:$PATH npm install --silent --global --prefix "$1" dockerfile-utils@0.16
}

print_tools() {
  case $1 in
    cluster) install_cluster_tools; echo "$TOOLS/bin" ;;
    lint) locked conda_install "$TOOLS-lint" actionlint shellcheck actionlint; echo "$TOOLS-lint/bin" ;;
    prometheus) locked prometheus_install "$TOOLS-prometheus"; echo "$TOOLS-prometheus/bin" ;;
    python) locked conda_install "$TOOLS-python" mypy ruff mypy; echo "$TOOLS-python/bin" ;;
    dockerfile) locked dockerfile_linter_install "$TOOLS-dockerfile"; echo "$TOOLS-dockerfile/bin" ;;
    snippets) locked conda_install "$TOOLS-snippets" go go-nocgo nodejs; echo "$TOOLS-snippets/bin" ;;
    vm) install_cluster_tools; install_network_tools; install_vm; echo "$TOOLS-vm" ;;
    *) usage ;;
  esac
}
