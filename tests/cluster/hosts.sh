# shellcheck shell=bash
# A host is a PID and a network namespace, whose process 1 keeps its programs running.

die() { echo "cluster: $*" >&2; exit 1; }

INSIDE=(env no_proxy='*' NO_PROXY='*' nsenter --net="/run/netns/$NAME-control")
inside() { "${INSIDE[@]}" "$@"; }

wait_for() {
  local what=$1 start=$SECONDS
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS - start < ${CLUSTER_WAIT:-300})) || die "gave up waiting for $what; logs are under $STATE"
    # On a busy machine, asking often would only make the wait longer.
    if ((SECONDS - start < 2)); then sleep 0.3; else sleep 1; fi
  done
}

# Far cheaper to poll than kubectl.
api_get() { inside curl -fsS --cacert "$STATE/pki/ca.crt" --header "@$STATE/pki/header" "$API_URL$1"; }

# start_host HOST ARGUMENT...: runs this script again as the host's process 1.
start_host() {
  nsenter --net="/run/netns/$NAME-$1" setsid \
    unshare --pid --fork --kill-child "$SELF" "${@:2}" >"$STATE/$1/init.log" 2>&1 </dev/null &
  echo $! >"$STATE/$1/pid"
}

# The command line is checked because a state directory can outlive its processes, and their numbers be reused.
init_of() { [[ -f $STATE/$1/pid ]] && pgrep -P "$(<"$STATE/$1/pid")" -f 'cluster _(control|enter|node)'; }

on_host() {
  local init
  if is_vm "$1"; then on_vm "$@"; return; fi
  init=$(init_of "$1") || die "no host named $1"
  nsenter --target "$init" --all "${@:2}"
}

# Ending process 1 of a PID namespace ends everything in it.
stop_host() {
  local init
  if init=$(init_of "$1"); then
    kill -KILL "$init"
    wait_for "$1 to stop" test ! -d "/proc/$init"
  fi
  ip netns delete "$NAME-$1" 2>/dev/null || true
}

# supervise HOST PROGRAM ARGUMENT...: restarts the program whenever it ends, unless it was stopped.
supervise() {
  local files=$STATE/$1/$2
  while :; do
    while [[ -e $files.stopped ]]; do sleep 0.2; done
    "${@:2}" >>"$files.log" 2>&1 &
    echo $! >"$files.pid"
    wait $! || true
    rm "$files.pid"
    sleep 0.5
  done
}

stop_program() {
  local files=$STATE/$1/$2
  if is_vm "$1"; then on_vm "$1" systemctl stop "$2"; return; fi
  [[ -f $files.pid ]] || die "$2 is not running on $1"
  touch "$files.stopped"
  # The API server would wait a minute for its watchers.
  on_host "$1" kill "-$([[ $2 == kube-apiserver ]] && echo KILL || echo TERM)" "$(<"$files.pid")"
  wait_for "$2 to stop" test ! -f "$files.pid"
}

start_program() {
  if is_vm "$1"; then on_vm "$1" systemctl start "$2"; return; fi
  rm "$STATE/$1/$2.stopped"
  wait_for "$2 to start" test -f "$STATE/$1/$2.pid"
}
