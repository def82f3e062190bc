# shellcheck shell=bash
# The cluster's addresses. It has one family only.

if [[ ${CLUSTER_IP_FAMILY:-4} == 6 ]]; then
  API=fd77::1 HOST_BITS=64 PODS=fd78::/48 SERVICES=fd79::/112 ANYWHERE=::/0
  API_URL="https://[$API]:6443"
  ROUTER=(net.ipv6.conf.all.forwarding=1 net.ipv6.conf.{all,default}.accept_dad=0)
  node_ip() { echo "fd77::$((10 + $1))"; }
  pods_of() { echo "fd78:0:0:$1::/64"; }
else
  API=10.77.0.1 HOST_BITS=24 PODS=10.78.0.0/16 SERVICES=10.79.0.0/24 ANYWHERE=0.0.0.0/0
  API_URL=https://$API:6443
  ROUTER=(net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0)
  node_ip() { echo "10.77.0.$((10 + $1))"; }
  pods_of() { echo "10.78.$((2 * $1)).0/23"; }
fi

# A fixed hardware address keeps the other nodes' neighbour caches right when a node comes back.
node_mac() { printf '02:00:00:00:01:%02x' "$1"; }
