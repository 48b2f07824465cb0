# shellcheck shell=bash
# Finds the programs that the scripts need, and installs those that are missing.

# shellcheck source=basics.sh
source "$(dirname "${BASH_SOURCE[0]}")/basics.sh"

TOOLS=$(realpath -m "${LAB_TOOLS:-/var/tmp/lab-tools}")
KUBERNETES_VERSION=${KUBERNETES_VERSION:-1.34.3}
UNPACKED=$TOOLS/debian
[[ :$PATH: == *:$TOOLS/bin:* ]] || export PATH=$PATH:/usr/sbin:/sbin:$TOOLS/bin:$UNPACKED/usr/bin

require_root() { [ "$EUID" = 0 ] || die "run this as root: it makes namespaces, mounts and cgroups"; }

# Anyone can make a folder in /var/tmp, and root is about to run what is in it.
refuse_foreign() { [ ! -e "$1" ] || [ -O "$1" ] || die "$1 belongs to another user; choose another folder"; }

# missing PROGRAM:PACKAGE...: print the packages whose program is not on PATH.
missing() {
  local pair
  for pair; do have "${pair%%:*}" || echo "${pair#*:}"; done | sort -u
}

cni_folder() {
  local folder
  for folder in /usr/lib/cni /opt/cni/bin /usr/libexec/cni "$UNPACKED/usr/lib/cni"; do
    if [ -x "$folder/bridge" ] && [ -x "$folder/portmap" ]; then echo "$folder"; return; fi
  done
  return 1
}

# The images hold nothing but busybox, so it must need no library.
static_busybox() {
  local program
  for program in $(type -aP busybox) "$UNPACKED"/{usr/,}bin/busybox; do
    if [ -x "$program" ] && ! ldd "$program" >/dev/null 2>&1; then echo "$program"; return; fi
  done
  return 1
}

prepare_apt() {
  have apt-get || die "install these packages (Debian's names) and try again: $*"
  [ -n "${APT_IS_UPDATED:-}" ] || apt-get update -qq
  APT_IS_UPDATED=1
}

# install_debian PROGRAM:PACKAGE...: only for packages that bring no service.
install_debian() {
  local packages
  mapfile -t packages < <(missing "$@")
  [ ${#packages[@]} != 0 ] || return 0
  say "installing Debian packages: ${packages[*]}"
  prepare_apt "${packages[@]}"
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-remove "${packages[@]}" >/dev/null
}

# Installing these would enable their services, or replace the system's busybox. Unpacking runs none of their scripts.
unpack_debian() {
  local packages archive
  mapfile -t packages < <(
    missing containerd:containerd ctr:containerd docker-registry:docker-registry prometheus:prometheus promtool:prometheus
    cni_folder >/dev/null || echo containernetworking-plugins
    static_busybox >/dev/null || echo busybox-static
  )
  [ ${#packages[@]} != 0 ] || return 0
  say "unpacking Debian packages into $UNPACKED: ${packages[*]}"
  prepare_apt "${packages[@]}"
  mkdir -p "$UNPACKED"
  (cd "$UNPACKED" && apt-get download -qq -o APT::Sandbox::User=root "${packages[@]}")
  for archive in "$UNPACKED"/*.deb; do
    dpkg-deb --extract "$archive" "$UNPACKED"
    rm "$archive"
  done
}

# install_conda PROGRAM:PACKAGE...
install_conda() {
  local packages client
  mapfile -t packages < <(missing "$@")
  [ ${#packages[@]} != 0 ] || return 0
  client=$(type -P micromamba || type -P mamba || type -P conda) ||
    die "install micromamba, mamba or conda, or put the programs of these conda-forge packages on PATH: ${packages[*]}"
  say "installing conda-forge packages into $TOOLS: ${packages[*]}"
  mkdir -p "$TOOLS/conda-meta"
  touch "$TOOLS/conda-meta/history"
  # The client keeps its downloads and its list of environments under HOME, unless told otherwise.
  CONDA_PKGS_DIRS=$TOOLS/downloads CONDA_REGISTER_ENVS=false \
    "$client" install -q -y -p "$TOOLS" --override-channels -c conda-forge "${packages[@]}" >&2
  rm -rf "$TOOLS/downloads"
}

install_lab() {
  refuse_foreign "$TOOLS"
  install_debian runc:runc ip:iproute2 iptables:iptables skopeo:skopeo jq:jq curl:curl openssl:openssl \
    pgrep:procps kill:procps nsenter:util-linux mount:mount dbus-daemon:dbus-daemon
  unpack_debian
  local version=$KUBERNETES_VERSION
  if [ "$(type -P kube-apiserver)" = "$TOOLS/bin/kube-apiserver" ]; then
    compgen -G "$TOOLS/conda-meta/kubernetes-server-${version}[-.]*" >/dev/null ||
      die "$TOOLS holds another Kubernetes than $version; set LAB_TOOLS to a new folder"
  fi
  install_conda crun:crun=1.27 etcd:etcd kube-{apiserver,scheduler,controller-manager}":kubernetes-server=$version" \
    "kubelet:kubernetes-node=$version" "kubectl:kubernetes-client=$version"
}
