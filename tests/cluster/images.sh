# shellcheck shell=bash
# Images reach the nodes as `docker save` archives.

# pack_image TAG DIR [ENTRYPOINT_JSON]: a one-layer image of a directory, run as root.
pack_image() {
  local tag=$1 rootfs=$2 entrypoint=${3:-null} work
  work=$(mktemp -d -p "$STATE")
  tar -C "$rootfs" -cf "$work/layer.tar" .
  echo "{\"architecture\":\"$(dpkg --print-architecture)\",\"os\":\"linux\",
    \"config\":{\"Entrypoint\":$entrypoint,\"Env\":[\"PATH=/usr/local/bin:/usr/bin:/bin\"]},
    \"rootfs\":{\"type\":\"layers\",\"diff_ids\":[\"sha256:$(sha256sum <"$work/layer.tar" | cut -c1-64)\"]}}" >"$work/config.json"
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$tag\"],\"Layers\":[\"layer.tar\"]}]" >"$work/manifest.json"
  tar -C "$work" -cf "$work/${tag//[\/:]/_}.tar" manifest.json config.json layer.tar
  load_image "$work/${tag//[\/:]/_}.tar"
  rm -rf "$work"
}

# Prints "loaded", unless the nodes have this very archive already.
load_image() {
  local archive node
  archive=$STATE/images/$(basename "$1" .tar).tar
  (
    flock 9
    ! cmp -s "$1" "$archive" || exit 0
    cp "$1" "$archive.new"
    for node in $(nodes); do import_image "$node" "$archive.new"; done
    mv "$archive.new" "$archive"
    echo loaded
  ) 9>"$archive.lock"
}

import_image() { on_host "$1" ctr -n k8s.io images import - <"$2" >/dev/null; }

pack_base_images() {
  local rootfs=$STATE/busybox
  mkdir -p "$rootfs/bin" && mkdir -m 1777 "$rootfs/tmp"
  cp "$(find "$TOOLS/deb" -type f -path '*/bin/busybox')" "$rootfs/bin/"
  "$rootfs/bin/busybox" --install "$rootfs/bin"
  pack_image busybox:test "$rootfs" >/dev/null
  pack_image pause:test "$rootfs" '["/bin/sleep","inf"]' >/dev/null
}
