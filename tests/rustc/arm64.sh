#!/usr/bin/env bash
# Runs an arm64 test, and the programs that it starts, under QEMU.
# From Linux 6.7 a user namespace has its own binfmt_misc, so the machine's is left alone.
set -euo pipefail
# shellcheck disable=SC2016
exec unshare --user --map-root-user --mount bash -ec '
  mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
  cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
  exec "$@"' arm64 "$@"
