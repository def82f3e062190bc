# shellcheck shell=bash
# A node in QEMU, with Debian's kernel, systemd and cgroup v2 alone. The control plane stays outside, at full speed.

# Fixed addresses let QEMU reuse the code that it has translated. The rest is work that a test has no use for.
SPARE_THE_EMULATOR="norandmaps nokaslr quiet mitigations=off init_on_alloc=0 audit=0 apparmor=0 cryptomgr.notests \
  nowatchdog tsc=reliable rcupdate.rcu_expedited=1"

is_vm() { [[ -f $STATE/$1/vm-address ]]; }

install_vm() { locked build_vm "$TOOLS-vm"; }

build_vm() {
  local root=$1/root version
  if ! hash qemu-system-x86_64 mmdebstrap mke2fs ssh 2>/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      qemu-system-x86 mmdebstrap e2fsprogs openssh-client >/dev/null
  fi
  [[ ! -f $1/disk ]] || return 0
  echo "cluster: building a virtual machine in $1"
  rm -rf "$1" && mkdir -m 755 "$1"
  mmdebstrap --quiet --variant=apt \
    --include=linux-image-cloud-amd64,systemd-sysv,dbus,udev,openssh-server,iptables,conntrack,iproute2,procps,curl \
    bookworm "$root"
  # The same path as outside, since conda's programs find their libraries by it.
  mkdir -p "$root$TOOLS" "$root/root/.ssh"
  cp -a "$TOOLS/." "$root$TOOLS"
  ssh-keygen -q -t ed25519 -N '' -f "$1/key"
  cp "$1/key.pub" "$root/root/.ssh/authorized_keys"
  # Otherwise /tmp, where the programs may be, is emptied at boot.
  ln -s /dev/null "$root/etc/tmpfiles.d/tmp.conf"
  rm "$root/etc/hostname"
  cat >"$root/etc/systemd/system/address.service" <<'UNIT'
[Unit]
After=sys-subsystem-net-devices-eth0.device
Wants=sys-subsystem-net-devices-eth0.device
[Service]
Type=oneshot
ExecStart=ip link set eth0 up
ExecStart=ip address add ${ADDRESS} dev eth0
ExecStart=ip route add default via ${GATEWAY}
UNIT
  add_old_kernel "$root" "$1/old"
  for version in 5.10 6.1; do
    cp "$root/boot/vmlinuz-$version".* "$1/kernel-$version"
    cp "$root/boot/initrd.img-$version".* "$1/initrd-$version"
  done
  mke2fs -q -t ext4 -d "$root" "$1/disk.partial" 12G
  rm -rf --one-file-system "$root"
  mv "$1/disk.partial" "$1/disk"
}

# Only the kernel comes from Debian 11, since the cluster's programs need the libraries of Debian 12.
add_old_kernel() {
  local root=$1 old=$2
  # The kernel is that of the release itself, since mirrors drop the files of its security updates.
  mmdebstrap --quiet --variant=extract --include=linux-image-cloud-amd64/bullseye bullseye "$old"
  cp -a "$old"/lib/modules/* "$root/lib/modules"
  cp "$old"/boot/* "$root/boot"
  # shellcheck disable=SC2016 # The shell in the new root expands these.
  chroot "$root" sh -ec 'for modules in /lib/modules/5.*; do depmod "${modules##*/}"; update-initramfs -c -k "${modules##*/}"; done' >/dev/null
  rm -rf "$old"
}

start_vm_node() {
  local n=$1 node=node$1 image=$TOOLS-vm kernel=${CLUSTER_VM_KERNEL:-6.1} ip
  ip=$(node_ip "$n")
  install_vm
  echo "$ip" >"$STATE/$node/vm-address"
  inside sh -ec "ip tuntap add $node mode tap; ip link set $node master br0 up"
  # It runs among the control plane's processes, and so ends with them.
  on_host control qemu-system-x86_64 -daemonize -pidfile "$STATE/$node/qemu.pid" -display none -nodefaults \
    -accel tcg,tb-size=2048 -cpu Nehalem -smp 2 -m 6G -serial "file:$STATE/$node/console.log" \
    -drive "file=$image/disk,format=raw,if=virtio,snapshot=on,cache=unsafe" -device virtio-rng-pci \
    -nic "tap,ifname=$node,script=no,downscript=no,model=virtio-net-pci,mac=$(node_mac "$n")" \
    -kernel "$image/kernel-$kernel" -initrd "$image/initrd-$kernel" \
    -append "root=/dev/vda rw console=ttyS0 net.ifnames=0 $SPARE_THE_EMULATOR systemd.hostname=$node \
      systemd.wants=address.service systemd.setenv=ADDRESS=$ip/$HOST_BITS systemd.setenv=GATEWAY=$API"
  wait_for "$node to boot" on_vm "$node" true
  start_vm_services "$n"
}

start_vm_services() {
  local node=node$1 dir=$STATE/node$1 image
  tar -cP "$KUBECONFIG" "$STATE/pki/ca.crt" "$dir"/{cni,containerd.toml,kubelet.yaml} "${SELF%/*}" | on_vm "$node" tar -xP
  on_vm "$node" sysctl -qw "${ROUTER[@]}"
  start_unit "$node" containerd --config "$dir/containerd.toml"
  wait_for containerd on_vm "$node" ctr version
  for image in "$STATE"/images/*.tar; do import_image "$node" "$image"; done
  with_kube_proxy "$1" start_unit
  with_kubelet "$1" start_unit
}

# start_unit HOST PROGRAM ARGUMENT...: as containerd's own unit does it, so that a restart spares the containers.
start_unit() {
  on_vm "$1" tee "/run/systemd/system/$2.service" >/dev/null <<UNIT
[Service]
Environment=PATH=$VM_PATH GOGC=300
ExecStart=$(command -v "$2") ${*:3}
Restart=always
Delegate=yes
KillMode=process
UNIT
  on_vm "$1" systemctl start "$2"
}

VM_PATH=$TOOLS/bin:$TOOLS/deb/usr/bin:/usr/sbin:/usr/bin

on_vm() {
  inside ssh -F none -i "$TOOLS-vm/key" -o BatchMode=yes -o ConnectTimeout=30 -o LogLevel=error \
    -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile="$STATE/$1/known_hosts" \
    "root@$(<"$STATE/$1/vm-address")" "PATH=$VM_PATH $(printf '%q ' "${@:2}")"
}

stop_vm() { [[ ! -f $STATE/$1/qemu.pid ]] || on_host control kill -KILL "$(<"$STATE/$1/qemu.pid")" || true; }
