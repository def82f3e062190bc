#!/usr/bin/env bash
# Makes the files of a release in target/dist. `make dist` and the release workflow both call it.
set -euo pipefail
cd "$(dirname "$0")/.."

OUT=target/dist
VERSION=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

namespace() {
  cat <<YAML
apiVersion: v1
kind: Namespace
metadata:
  name: idlefirst
  labels:
    # The agent needs the host's network and processes.
    pod-security.kubernetes.io/enforce: privileged
YAML
}

plain() {
  namespace
  helm template idlefirst "$OUT/idlefirst-$VERSION.tgz" --namespace idlefirst "$@" |
    grep -v -e 'helm\.sh/' -e 'app.kubernetes.io/managed-by' -e '^# Source: '
}

# chart REPOSITORY: the chart and the plain manifests, which name that image.
chart() {
  local copy
  copy=$(mktemp -d)
  cp -r deploy/chart/. "$copy"
  sed "s|^  repository: .*|  repository: $1|" deploy/chart/values.yaml >"$copy/values.yaml"
  helm package "$copy" --version "$VERSION" --app-version "$VERSION" --destination "$OUT"
  rm -r "$copy"
  plain >"$OUT/idlefirst.yaml"
  plain --set renderHooks=true --show-only templates/uninstall.yaml >"$OUT/idlefirst-clean-up.yaml"
}

# plugin PROGRAM OS_ARCH
plugin() { tar -czf "$OUT/kubectl-idlefirst_v${VERSION}_$2.tar.gz" LICENSE -C "$(dirname "$1")" kubectl-idlefirst; }

# krew HOMEPAGE DOWNLOADS: needs the plugin's archive for each platform.
krew() {
  local platform sum
  for platform in {linux,darwin}_{amd64,arm64}; do
    sum=$(sha256sum <"$OUT/kubectl-idlefirst_v${VERSION}_$platform.tar.gz")
    export "SHA256_${platform^^}=${sum%% *}"
  done
  grep -v '^#' deploy/krew/idlefirst.yaml | VERSION=v$VERSION HOMEPAGE=$1 DOWNLOADS=$2 envsubst >"$OUT/krew.yaml"
}

checksums() { (cd "$OUT" && rm -f SHA256SUMS && sums=$(sha256sum -- *) && echo "$sums" >SHA256SUMS); }

mkdir -p "$OUT"
case ${1:-} in
  version) echo "$VERSION" ;;
  chart | plugin | krew | checksums) "$@" ;;
  *) echo "usage: dist.sh version | chart REPOSITORY | plugin PROGRAM OS_ARCH | krew HOMEPAGE DOWNLOADS | checksums" >&2; exit 2 ;;
esac
