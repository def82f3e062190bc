# shellcheck shell=bash
# A node: containerd, a kubelet and kube-proxy in namespaces of their own.

nodes() { find "$STATE" -maxdepth 1 -name 'node*' -printf '%f\n'; }

node_ip() { echo "10.77.0.$((10 + $1))"; }

add_node() {
  local n=$1 node=node$1 dir=$STATE/node$1 ns=$NAME-node$1 ip machine reserved=0 flags=()
  ip=$(node_ip "$n")
  machine=$(($(getconf _NPROCESSORS_ONLN) * 1000))
  shift
  while (($#)); do
    case $1 in
      --cpu) reserved=$((machine - $2)) ;;
      --label) flags+=("--node-labels=$2") ;;
      --taint) flags+=("--register-with-taints=$2") ;;
      *) usage ;;
    esac
    shift 2
  done
  ((reserved >= 0)) || die "a node cannot offer more CPU than this machine's ${machine}m"
  [[ ! -e $dir ]] || die "$node exists"
  mkdir -p "$dir"/{lib,log,cni}
  printf '%s\n' "--system-reserved=cpu=${reserved}m" "${flags[@]}" >"$dir/kubelet.flags"
  ip netns add "$ns"
  inside sh -ec "ip link add $node type veth peer name eth0 netns $ns
    ip link set $node master br0 up; ip route replace $PODS.$n.0/24 via $ip; ip neigh flush to $ip"
  # A fixed hardware address keeps the other nodes' neighbour caches right when a node comes back.
  ip -n "$ns" -batch - <<<"link set lo up
    addr add $ip/24 dev eth0
    link set eth0 address $(printf '02:00:00:00:01:%02x' "$n") up
    route add default via $API"
  write_node_config "$n" "$dir" "$ip"
  cgroups_of "$node" >"$dir/cgroups"
  start_host "$node" _enter "$n"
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
  stop_host "$1"
  remove_cgroups "$STATE/$1/cgroups"
  rm -rf "${STATE:?}/$1"
}

write_node_config() {
  local n=$1 dir=$2 ip=$3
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
TOML
  cat >"$dir/cni/10-cluster.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "cluster", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": "$PODS.$n.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
JSON
  cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $ip
authentication: {x509: {clientCAFile: $STATE/pki/ca.crt}}
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
failSwapOn: false
maxPods: 250
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/kubelet/flex
YAML
}

# Process 1 of a node.
run_node() {
  local node=node$1 dir=$STATE/node$1 key image flags
  hostname "$node"
  mount -t proc proc /proc
  mount_cgroups
  sysctl -qw net.ipv4.ip_forward=1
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
  wait_for containerd ctr version
  for image in "$STATE"/images/*.tar; do ctr -n k8s.io images import "$image"; done
  GOGC=300 supervise "$node" kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override "$node" \
    --cluster-cidr "$PODS.0.0/16" --conntrack-max-per-core 0 --oom-score-adj 0 &
  # The kubelet is left untuned: the benchmarks compare the agent with it.
  mapfile -t flags <"$dir/kubelet.flags"
  supervise "$node" kubelet --config "$dir/kubelet.yaml" --kubeconfig "$KUBECONFIG" --hostname-override "$node" \
    --node-ip "$(node_ip "$1")" "${flags[@]}" &
  wait
}
