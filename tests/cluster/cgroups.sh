# shellcheck shell=bash
# Gives each node a cgroup tree of its own, on v1, hybrid and v2 hosts.

only_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

# The directories that hold a node. On v1, a child of the caller's cgroup in each hierarchy.
# On v2, a child of the root: a cgroup that has processes cannot hand controllers down.
cgroups_of() {
  local controllers path
  if only_v2; then echo "/sys/fs/cgroup/$NAME-$1"; return; fi
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    echo "/sys/fs/cgroup/${controllers:-unified}${path%/}/$NAME-$1"
  done </proc/self/cgroup
}

delegate_controllers() {
  sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
}

# Moves this process into the cgroups that a file lists.
join_cgroups() {
  local cgroup file
  ! only_v2 || delegate_controllers
  while read -r cgroup; do
    mkdir -p "$cgroup"
    for file in cpuset.cpus cpuset.mems; do
      only_v2 || [[ ! -f $cgroup/$file ]] || cat "$cgroup/../$file" >"$cgroup/$file"
    done
    echo $$ >"$cgroup/cgroup.procs"
  done <"$1"
}

remove_cgroups() {
  local cgroup
  [[ -f $1 ]] || return 0
  while read -r cgroup; do wait_for "$cgroup to empty" remove_cgroup "$cgroup"; done <"$1"
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

# Shows the node its own cgroups as the root.
mount_cgroups() {
  local controllers at
  if only_v2; then
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    delegate_controllers
    return
  fi
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    at=${controllers#name=}
    at=/sys/fs/cgroup/${at:-unified}
    mkdir "$at"
    case $controllers in
      "") mount -t cgroup2 cgroup2 "$at" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$at" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$at" ;;
    esac
  done </proc/self/cgroup
}
