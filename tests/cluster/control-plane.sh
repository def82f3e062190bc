# shellcheck shell=bash
# etcd, the API server, the controller manager and the scheduler, on the bridge that joins the nodes.

start_control_plane() {
  local log=$STATE/control/kubeadm.log
  mkdir -p "$STATE/control"
  ip netns add "$NAME-control"
  inside sh -ec "sysctl -qw ${ROUTER[*]}; ip link set lo up; ip link add br0 address 02:00:00:00:00:01 type bridge
    ip addr add $API/$HOST_BITS dev br0; ip link set br0 up"
  inside kubeadm init phase certs all --config <(kubeadm_config) >"$log" 2>&1 || die "kubeadm: $(tail -n 3 "$log")"
  write_kubeconfig
  start_host control _control
  wait_for "the API server" test -f "$STATE/control/kube-scheduler.pid"
  inside kubectl create clusterrolebinding kubelet-api --clusterrole system:kubelet-api-admin \
    --user kube-apiserver-kubelet-client >/dev/null
}

# With a token, since the API server would verify a client certificate at every call.
write_kubeconfig() {
  local token
  token=$(</proc/sys/kernel/random/uuid)
  install -m 600 /dev/stdin "$STATE/pki/header" <<<"Authorization: Bearer $token"
  install -m 600 /dev/stdin "$STATE/pki/tokens.csv" <<<"$token,admin,admin,system:masters"
  install -m 600 /dev/stdin "$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "$API_URL", certificate-authority-data: $(base64 -w0 "$STATE/pki/ca.crt")}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
YAML
}

kubeadm_config() {
  cat <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "$API"}
nodeRegistration: {name: control}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $VERSION
certificatesDir: $STATE/pki
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: "$SERVICES"}
YAML
}

audit_policy() {
  cat <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, userGroups: ["system:serviceaccounts:idlefirst"]}
  - {level: None, resources: [{group: coordination.k8s.io}]}
  - {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
YAML
}

# Process 1 of the control plane.
run_control_plane() {
  local pki=$STATE/pki dir=$STATE/control apiserver_flags controller_flags
  read -ra apiserver_flags <<<"${CLUSTER_APISERVER_FLAGS:-}"
  read -ra controller_flags <<<"${CLUSTER_CONTROLLER_FLAGS:-}"
  if [[ -n ${CLUSTER_AUDIT:-} ]]; then
    audit_policy >"$dir/audit.yaml"
    apiserver_flags+=(--audit-policy-file "$dir/audit.yaml" --audit-log-path "$dir/audit.log" --audit-log-maxsize 4000)
  fi
  # Memory is easier to spare than the CPU that collecting it takes.
  export GOGC=300
  supervise control etcd --data-dir "$dir/etcd" --unsafe-no-fsync &
  supervise control kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$API" --bind-address "$API" \
    --service-cluster-ip-range "$SERVICES" --allow-privileged --enable-aggregator-routing \
    --authorization-mode Node,RBAC --client-ca-file "$pki/ca.crt" --token-auth-file "$pki/tokens.csv" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$pki/sa.pub" --service-account-signing-key-file "$pki/sa.key" \
    --kubelet-client-certificate "$pki/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$pki/apiserver-kubelet-client.key" --kubelet-preferred-address-types InternalIP \
    --requestheader-client-ca-file "$pki/front-proxy-ca.crt" --requestheader-allowed-names front-proxy-client \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
    --requestheader-extra-headers-prefix X-Remote-Extra- \
    --proxy-client-cert-file "$pki/front-proxy-client.crt" --proxy-client-key-file "$pki/front-proxy-client.key" \
    "${apiserver_flags[@]}" &
  wait_for "the API server" api_get /readyz
  supervise control kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --root-ca-file "$pki/ca.crt" --service-account-private-key-file "$pki/sa.key" \
    --kube-api-qps 200 --kube-api-burst 300 \
    --controllers '*,-persistentvolume-attach-detach-controller,-validatingadmissionpolicy-status-controller' \
    --flex-volume-plugin-dir "$dir/flex" "${controller_flags[@]}" &
  supervise control kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 &
  wait
}
