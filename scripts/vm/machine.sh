# shellcheck shell=bash
# A Debian machine under QEMU's software emulation. It runs inside a lab, and reaches nothing else.

DEBIAN_SUITE=${DEBIAN_SUITE:-bookworm}
VM_PACKAGES=linux-image-cloud-amd64,systemd-sysv,dbus,udev,kmod,procps,iproute2,iptables
VM_PACKAGES+=,containerd,containernetworking-plugins,crun,apparmor
VM_IMAGE=$TOOLS/vm-$DEBIAN_SUITE-$(cksum <<<"$VM_PACKAGES" | cut -d' ' -f1)
# QEMU's own network gives the machine this address, and shows it the lab's loopback as 10.0.2.2.
VM_IP=10.0.2.15
VM_SHELL_PORT=2222
# shellcheck disable=SC2054 # the commas are QEMU's
TWO_NUMA_NODES=(-smp 4,sockets=2,cores=2,threads=1 -m 2048
  -object memory-backend-ram,id=first,size=1G -numa node,nodeid=0,cpus=0-1,memdev=first
  -object memory-backend-ram,id=second,size=1G -numa node,nodeid=1,cpus=2-3,memdev=second)

# write ROOT PATH: standard input becomes that file.
write() { install -D -m 644 /dev/stdin "$1$2"; }

configure_image() {
  local root=$1
  echo vm-node | write "$root" /etc/hostname
  printf '127.0.0.1 localhost\n%s vm-node\n' $VM_IP | write "$root" /etc/hosts
  rm -f "$root/etc/resolv.conf"
  echo 'nameserver 10.0.2.2' | write "$root" /etc/resolv.conf
  echo '/dev/vda / ext4 defaults 0 0' | write "$root" /etc/fstab
  printf '[Match]\nType=ether\nDriver=virtio_net\n[Network]\nAddress=%s/24\nGateway=10.0.2.2\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n' $VM_IP |
    write "$root" /etc/systemd/network/10-lab.network
  printf 'overlay\nbr_netfilter\n' | write "$root" /etc/modules-load.d/kubernetes.conf
  echo 'net.ipv4.ip_forward = 1' | write "$root" /etc/sysctl.d/kubernetes.conf
  # A root shell for each connection. An SSH handshake takes seconds under emulation.
  printf '[Socket]\nListenStream=%s\nAccept=yes\n[Install]\nWantedBy=sockets.target\n' $VM_SHELL_PORT |
    write "$root" /etc/systemd/system/lab-shell.socket
  printf '[Service]\nExecStart=-/bin/bash\nStandardInput=socket\nEnvironment=HOME=/root\n' |
    write "$root" /etc/systemd/system/lab-shell@.service
  systemctl --quiet --root "$root" enable lab-shell.socket systemd-networkd.service
  systemctl --quiet --root "$root" mask serial-getty@ttyS0.service getty@tty1.service apt-daily.timer apt-daily-upgrade.timer
}

# Builds the disk once, and keeps it with the lab's programs.
build_vm_image() {
  [ ! -e "$VM_IMAGE/disk" ] || return 0
  local root=$VM_IMAGE/root mirror
  # shellcheck disable=SC2016 # apt expands it
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
  say "building a Debian $DEBIAN_SUITE disk in $VM_IMAGE"
  rm -rf --one-file-system "$VM_IMAGE"
  mkdir -p "$root"
  unshare --mount --pid --fork debootstrap --variant=minbase --include="$VM_PACKAGES" \
    "$DEBIAN_SUITE" "$root" ${mirror:+"$mirror"} >"$VM_IMAGE/debootstrap.log" || die "debootstrap failed; see $VM_IMAGE/debootstrap.log"
  configure_image "$root"
  cp "$root"/boot/vmlinuz-* "$VM_IMAGE/kernel"
  cp "$root"/boot/initrd.img-* "$VM_IMAGE/initrd"
  rm -f "$root"/var/cache/apt/archives/*.deb
  mke2fs -q -t ext4 -d "$root" "$VM_IMAGE/disk.new" 6G >/dev/null
  mv "$VM_IMAGE/disk.new" "$VM_IMAGE/disk"
  rm -rf --one-file-system "$root"
}

# start_vm FOLDER: boot a fresh machine, and copy FOLDER's files over its root folder.
start_vm() {
  tar -C "$1" -cf "$LAB/vm-files.tar" .
  # The API server calls the node at its own address. QEMU passes on any source address but loopback.
  scripts/lab run ip route replace local $VM_IP dev lo src 127.0.0.1
  scripts/lab start vm qemu-system-x86_64 -accel tcg,thread=multi "${TWO_NUMA_NODES[@]}" -nodefaults -display none \
    -serial "file:$LAB/log/console.log" -kernel "$VM_IMAGE/kernel" -initrd "$VM_IMAGE/initrd" \
    -append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off systemd.show_status=yes' \
    -drive "file=$VM_IMAGE/disk,if=virtio,format=raw,snapshot=on" -drive "file=$LAB/vm-files.tar,if=virtio,format=raw,readonly=on" \
    -device virtio-rng-pci -nic "user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:$VM_SHELL_PORT-:$VM_SHELL_PORT,hostfwd=tcp:$VM_IP:10250-:10250"
  eventually "the machine has booted" vm true
  vm 'tar -C / --no-overwrite-dir --keep-directory-symlink -xf /dev/vdb; systemctl daemon-reload'
}

# vm SCRIPT: run it as root in the machine, with its output and its exit status.
vm() {
  local output
  # shellcheck disable=SC2016 # the inner shells expand these
  output=$(scripts/lab run timeout "${VM_SECONDS:-900}" bash -c 'exec 3<>"/dev/tcp/127.0.0.1/$0" && printf "%s\n" "$1" >&3 && cat <&3' \
    $VM_SHELL_PORT "( set -eo pipefail; $1"$'\n'') </dev/null 2>&1; printf "\n%s" $?; exit' 2>/dev/null) || return
  [[ $output = *$'\n'* ]] || return
  printf '%s' "${output%$'\n'*}"
  return "${output##*$'\n'}"
}

# eventually WHAT CMD...
eventually() {
  local what=$1 deadline=$((SECONDS + ${PATIENCE:-900}))
  shift
  until "$@" >"$LAB/log/eventually.log" 2>&1; do
    [ $SECONDS -lt $deadline ] || die "gave up waiting until $what: $(tail -n 5 "$LAB/log/eventually.log")"
    sleep 2
  done
}
