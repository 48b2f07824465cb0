# shellcheck shell=bash
# The node agent, be it the kubelet or podwright: one config file and one set of flags for both.

configure_node() {
  # Both agents set these machine-wide settings. Give them private copies that already hold their values.
  local pair setting copy
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    setting=/proc/sys/${pair%=*}
    copy=$LAB/run/sysctl.${setting##*/}
    echo "${pair#*=}" >"$copy"
    [ ! -e "$setting" ] || run mount --bind "$copy" "$setting"
  done
  # A user namespace may mount a /proc only while the lab has one with nothing mounted over it.
  run mount --mkdir -t proc proc /run/proc
  printf 'nameserver %s\nsearch lab.test\noptions timeout:1\n' "$NODE_IP" >"$LAB/resolv.conf"
  cat >"$LAB/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/$CRI/$CRI.sock
staticPodPath: $LAB/manifests
authentication: {x509: {clientCAFile: $LAB/pki/ca.crt}}
cgroupDriver: cgroupfs
cgroupRoot: $CGROUP
oomScoreAdj: 0
failSwapOn: false
protectKernelDefaults: true
makeIPTablesUtilChains: false
clusterDNS: [$CLUSTER_DNS]
clusterDomain: cluster.local
resolvConf: $LAB/resolv.conf
allowedUnsafeSysctls: [net.core.somaxconn]
maxPods: 250
volumePluginDir: $LAB/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
}

# start_built_in BINARY [ARG...]
start_built_in() {
  hide_cgroup_v2
  start_node "$1" run --runtime oci --cni-conf-dir "$LAB/cni" --cni-bin-dir "$(cni_folder)" \
    --oci-handler "dual-stack=crun,$LAB/cni-dual-stack" "${@:2}"
}

# start_node COMMAND...: replace the process named "node", and wait until the Node is Ready.
start_node() {
  if is_running node; then stop node; fi
  start node "$@" --config "$LAB/kubelet.yaml" --kubeconfig "$LAB/node.kubeconfig" \
    --hostname-override "$NODE_NAME" --node-ip "$NODE_IP"
  await_api node "/api/v1/nodes/$NODE_NAME"
  await node kubectl wait --for=condition=Ready "node/$NODE_NAME" --timeout=5s
}
