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

# Unpacking images is a third of what a node's start costs. So those that a cluster starts with are unpacked once on a
# machine, and each node gets hard links to the files.
unpack_images() {
  local cache key
  cache=$(dirname "$STATE")/idlefirst-images-$(cksum <<<"$SELF" | cut -d' ' -f1)
  key=$(stat -c '%n %s %y' "$@" "$TOOLS/deb" "${SELF%/*}/images.sh")
  (
    flock 9
    if [[ $key != "$(cat "$cache/key" 2>/dev/null)" ]]; then
      rm -rf "$cache" && mkdir "$cache"
      pack_base_images
      unshare --mount --pid --fork --kill-child "$SELF" _unpack "$cache" "$STATE"/images/*.tar "$@"
      rm "$STATE"/images/*.tar
      echo "$key" >"$cache/key"
    fi
    cp -al "$cache/root" "$STATE/unpacked"
  ) 9>"$cache.lock"
}

# unpack_into DIR IMAGE.tar...: process 1 of a namespace, so its containerd ends with it.
unpack_into() {
  local dir=$1 socket=/run/containerd/containerd.sock image
  mount -t tmpfs tmpfs /run
  echo 'disabled_plugins = ["cri", "opt"]' >"$dir/config.toml"
  containerd --config "$dir/config.toml" --root "$dir/root" >"$dir/containerd.log" 2>&1 &
  wait_for containerd test -S $socket
  for image in "${@:2}"; do ctr -n k8s.io images import "$image" >/dev/null; done
}

# link_images DIR: only the databases are ever changed in place.
link_images() {
  local database
  [[ -d $STATE/unpacked ]] || return 0
  cp -al "$STATE/unpacked" "$1"
  for database in "$STATE"/unpacked/*/*.db; do cp --remove-destination "$database" "$1/${database#"$STATE/unpacked/"}"; done
}
