# shellcheck shell=bash
# The namespaces, network and cgroups that keep a lab apart from its machine.

owns_root() { [ "$1/var/lib/cni" -ef "$LAB/fs/var/lib/cni" ]; }
inside_lab() { owns_root ""; }
lab_is_up() { [ -s "$LAB/init.pid" ] && owns_root "/proc/$(<"$LAB/init.pid")/root"; }

# Process 1 of the lab. It only reaps orphans, and killing it ends everything in the lab.
lab_init() {
  set -e
  mount --make-rshared /
  mount -t tmpfs tmpfs /run
  # Under an overlay, even the mount points below are made without touching the machine's folders.
  for folder in /var/lib /var/log; do
    mkdir -p "/run/overlay$folder"/{upper,work}
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=/run/overlay$folder/upper,workdir=/run/overlay$folder/work" $folder
  done
  echo "$NODE_NAME" >/proc/sys/kernel/hostname
  mount --bind "$LAB/hosts" /etc/hosts
  for folder in /var/lib/kubelet /var/log/pods /var/log/containers /var/lib/cni; do
    mkdir -p $folder "$LAB/fs$folder"
    mount --bind "$LAB/fs$folder" $folder
  done
  while :; do sleep 3600 & wait; done
}

create_namespaces() {
  touch "$LAB/init.pid"
  printf '127.0.0.1 localhost\n%s %s\n' "$NODE_IP" "$NODE_NAME" >"$LAB/hosts"
  setsid unshare --net --mount --uts --ipc --pid --fork --mount-proc --propagation private \
    env LAB="$LAB" NODE_NAME="$NODE_NAME" bash -c "$(declare -f lab_init); lab_init" </dev/null >"$LAB/log/init.log" 2>&1 &
  local parent=$!
  until pgrep -P "$parent" >"$LAB/init.pid" && lab_is_up; do
    kill -0 "$parent" 2>/dev/null || die "cannot make the lab's namespaces: $(<"$LAB/log/init.log")"
    sleep 0.05
  done
}

destroy_namespaces() {
  lab_is_up || return 0
  local pid
  pid=$(<"$LAB/init.pid")
  kill -KILL "$pid"
  # It becomes a zombie only when every other process of the lab has gone.
  while grep -qs '^State:\s[^Z]' "/proc/$pid/status"; do sleep 0.1; done
}

create_network() {
  run ip -batch - <<IP
link set lo up
link add node0 type veth peer name node1
address add $NODE_IP/24 dev node0
link set node0 up
link set node1 up
route add $API_SERVICE_IP/32 dev node0
IP
  # In place of kube-proxy: the one Service that pods can reach is the API.
  local chain
  for chain in PREROUTING OUTPUT; do
    run iptables -t nat -A $chain -d "$API_SERVICE_IP" -p tcp --dport 443 -j DNAT --to-destination "$NODE_IP:6443"
  done
}

create_cgroups() {
  local root=/sys/fs/cgroup controllers controller file
  if [ -e $root/cgroup.controllers ]; then
    mkdir -p "$root$CGROUP"
    read -ra controllers <$root/cgroup.controllers
    # The kubelet and runc need every controller handed down. Note which were not, to take them back.
    for controller in "${controllers[@]}"; do
      if ! grep -qw "$controller" $root/cgroup.subtree_control; then
        echo "+$controller" >$root/cgroup.subtree_control || die "cannot enable the $controller controller in $root"
        echo "$controller" >>"$LAB/run/enabled-controllers"
      fi
      echo "+$controller" >"$root$CGROUP/cgroup.subtree_control"
    done
  else
    for controller in "$root"/*/; do mkdir -p "$controller$CGROUP"; done
    for file in cpuset.cpus cpuset.mems; do cat $root/cpuset/$file >"$root/cpuset$CGROUP/$file"; done
  fi
}

destroy_cgroups() {
  local root=/sys/fs/cgroup folder controller
  for folder in "$root$CGROUP" "$root"/*"$CGROUP"; do
    [ ! -d "$folder" ] || find "$folder" -depth -type d -exec rmdir {} + || say "could not remove the cgroup $folder"
  done
  [ -e "$LAB/run/enabled-controllers" ] || return 0
  while read -r controller; do
    # The kernel refuses while another lab uses the controller.
    echo "-$controller" 2>/dev/null >$root/cgroup.subtree_control || true
  done <"$LAB/run/enabled-controllers"
}

# crun refuses cgroup v1 with a v2 mount beside it, and CRI-O would ask for the huge pages that are counted there.
# Only the lab's view changes. crun still writes to that folder, so it must hold some hierarchy.
hide_cgroup_v2() {
  [ "$(run stat -fc %T /sys/fs/cgroup/unified 2>/dev/null)" = cgroup2fs ] || return 0
  run umount /sys/fs/cgroup/unified
  run mount --bind /sys/fs/cgroup/freezer /sys/fs/cgroup/unified
  awk '$2 != 0' /proc/cgroups >"$LAB/run/cgroups"
  run mount --bind "$LAB/run/cgroups" /proc/cgroups
}
