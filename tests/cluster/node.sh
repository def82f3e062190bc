# shellcheck shell=bash
# A node: containerd, a kubelet and kube-proxy in namespaces of their own.

nodes() { find "$STATE" -maxdepth 1 -name 'node*' -printf '%f\n'; }

add_node() {
  local n=$1 node=node$1 dir=$STATE/node$1 ip machine name=node$1 reserved=0 flags=()
  ip=$(node_ip "$n")
  machine=$(($(getconf _NPROCESSORS_ONLN) * 1000))
  shift
  while (($#)); do
    case $1 in
      --cpu) reserved=$((machine - $2)) ;;
      --label) flags+=("--node-labels=$2") ;;
      --taint) flags+=("--register-with-taints=$2") ;;
      --provider-id) flags+=("--provider-id=$2") name=${2##*[/:]} ;;
      *) usage ;;
    esac
    shift 2
  done
  ((reserved >= 0)) || die "a node cannot offer more CPU than this machine's ${machine}m"
  [[ ! -e $dir ]] || die "$node exists"
  mkdir -p "$dir"/{lib,log,cni}
  echo "$name" >"$dir/name"
  printf '%s\n' "--system-reserved=cpu=${reserved}m" "${flags[@]}" >"$dir/kubelet.flags"
  inside sh -ec "ip route replace $(pods_of "$n") via $ip; ip neigh flush to $ip"
  if [[ -n ${CLUSTER_VM:-} ]]; then
    write_node_config "$n" systemd
    start_vm_node "$n"
  else
    write_node_config "$n" cgroupfs
    start_local_node "$n"
  fi
}

start_local_node() {
  local node=node$1 ns=$NAME-node$1
  ip netns add "$ns"
  nsenter --net="/run/netns/$ns" sysctl -qw "${ROUTER[@]}"
  inside sh -ec "ip link add $node type veth peer name eth0 netns $ns; ip link set $node master br0 up"
  ip -n "$ns" -batch - <<<"link set lo up
    link set eth0 address $(node_mac "$1") up
    addr add $(node_ip "$1")/$HOST_BITS dev eth0
    route add $ANYWHERE via $API"
  link_images "$STATE/$node/lib/containerd"
  cgroups_of "$node" >"$STATE/$node/cgroups"
  start_host "$node" _enter "$1"
}

node_is_ready() {
  local node
  node=$(api_get "/api/v1/nodes/node$1") && [[ $node == *KubeletReady* && $node != *node.kubernetes.io/not-ready* ]]
}

wait_for_node() { wait_for "node$1" node_is_ready "$1"; }

remove_node() {
  [[ -d $STATE/$1 ]] || die "no node named $1"
  # The kernel would remove the link with the namespace, but too late for a new node of the same name.
  inside ip link delete "$1" 2>/dev/null || true
  if is_vm "$1"; then stop_vm "$1"; else stop_host "$1"; fi
  remove_cgroups "$STATE/$1/cgroups"
  rm -rf "${STATE:?}/$1"
}

# write_node_config N CGROUP_DRIVER
write_node_config() {
  local n=$1 driver=$2 dir=$STATE/node$1
  cat >"$dir/containerd.toml" <<TOML
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:test"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = { bin_dir = "$TOOLS/lib/cni", conf_dir = "$dir/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = $([[ $driver == systemd ]] && echo true || echo false) }
TOML
  cat >"$dir/cni/10-cluster.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "cluster", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$(pods_of "$n")", "routes": [{"dst": "$ANYWHERE"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
JSON
  cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: "$(node_ip "$n")"
authentication: {x509: {clientCAFile: $STATE/pki/ca.crt}}
cgroupDriver: $driver
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
failSwapOn: false
maxPods: 260
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/kubelet/flex
YAML
}

# Process 1 of a node.
run_node() {
  local node=node$1 dir=$STATE/node$1 key image
  hostname "$node"
  mount -t proc proc /proc
  mount_cgroups
  # The kubelet would rewrite these for the whole machine, so it gets private stand-ins.
  for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} kernel/keys/root_max{keys,bytes}; do
    [[ -f /proc/sys/$key ]] || continue
    echo 0 >"$dir/${key##*/}"
    mount --bind "$dir/${key##*/}" "/proc/sys/$key"
  done
  mount -t tmpfs tmpfs /run
  mount --bind "$dir/lib" /var/lib
  mount --bind "$dir/log" /var/log
  mount --make-rshared /
  GOGC=300 supervise "$node" containerd --config "$dir/containerd.toml" &
  wait_for containerd test -S /run/containerd/containerd.sock
  for image in "$STATE"/images/*.tar; do [[ ! -f $image ]] || ctr -n k8s.io images import "$image"; done
  GOGC=300 with_kube_proxy "$1" supervise &
  # The kubelet is left untuned: the benchmarks compare the agent with it.
  with_kubelet "$1" supervise &
  wait
}

# with_kubelet N STARTER: calls STARTER HOST PROGRAM ARGUMENT...
with_kubelet() {
  local node=node$1 flags
  mapfile -t flags <"$STATE/$node/kubelet.flags"
  "$2" "$node" kubelet --config "$STATE/$node/kubelet.yaml" --kubeconfig "$KUBECONFIG" \
    --hostname-override "$(<"$STATE/$node/name")" --node-ip "$(node_ip "$1")" "${flags[@]}"
}

with_kube_proxy() {
  "$2" "node$1" kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override "$(<"$STATE/node$1/name")" \
    --bind-address "$(node_ip "$1")" --cluster-cidr "$PODS" --conntrack-max-per-core 0 --oom-score-adj 0
}
