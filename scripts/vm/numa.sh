# shellcheck shell=bash disable=SC2016 # the machine's shell expands what is quoted
# The step of scripts/vm-test that pins a pod. The machine's NUMA nodes have the CPUs 0-1 and 2-3.

PINNED='sleep 1000015'
# The reserved memory is kubeadm.yaml's 200Mi and the default eviction threshold.
PINNING='--cpu-manager-policy=static --reserved-cpus=0 --topology-manager-policy=single-numa-node'
PINNING+=' --memory-manager-policy=Static --reserved-memory=0:memory=300Mi'

# place_of PROCESS: its CPUs and its memory nodes.
place_of() { vm "grep _allowed_list /proc/\$(pgrep -xf '$1')/status | cut -f2 | xargs"; }

# run_guaranteed NAME CPUS
run_guaranteed() {
  jq -n --arg name "$1" --arg cpus "$2" --arg run "trap exit TERM; $PINNED & wait" '
    {apiVersion: "v1", kind: "Pod", metadata: {name: $name}, spec: {nodeName: "vm-node", containers: [
      {name: "main", image: "lab.test/busybox:1", command: ["sh", "-c", $run], resources: {limits: {cpu: $cpus, memory: "64Mi"}}}]}}' \
    >"$LAB/guaranteed.json"
  kubectl apply -f "$LAB/guaranteed.json" >/dev/null
}

expect_the_pinning() {
  expect "the pinned pod's place" "$(place_of "$PINNED")" "2-3 1"
  expect "the other pod's place" "$(place_of "$WEB")" "0-1 0-1"
}

pin_to_numa_nodes() {
  local before pinned cgroup
  expect "the machine's NUMA nodes" "$(vm 'cat /sys/devices/system/node/node[01]/cpulist | xargs')" "0-1 2-3"
  before=$(web_run)
  vm "touch /etc/default/kubelet; cp /etc/default/kubelet /root/kubelet.unpinned"
  vm "echo 'KUBELET_EXTRA_ARGS=$PINNING' >>/etc/default/kubelet; systemctl restart kubelet"
  settled podwright

  run_guaranteed too-wide 3
  eventually "a pod that needs both nodes is rejected" \
    prints TopologyAffinityError kubectl get pod too-wide -o 'jsonpath={.status.reason}'
  run_guaranteed pinned 2
  kubectl wait --for=condition=Ready --timeout=10m pod/pinned >/dev/null
  eventually "the pinned pod's process runs" pid_of "$PINNED"
  pinned=$(pid_of "$PINNED")
  # systemd would undo, at a reload, any cpuset that was written behind its back.
  vm 'systemctl daemon-reload'
  expect_the_pinning
  cgroup=/sys/fs/cgroup$(vm "cut -d: -f3 /proc/$pinned/cgroup")
  expect "the quotas of the container and its pod" "$(vm "cut -d' ' -f1 $cgroup/{.,..}/cpu.max | xargs")" "max max"

  vm "rm $DROP_IN; systemctl daemon-reload; systemctl restart kubelet"
  settled kubelet
  expect_the_pinning
  vm "systemctl stop kubelet; echo damaged | tee /var/lib/kubelet/{cpu,memory}_manager_state >/dev/null"
  vm "ln -s /usr/share/podwright/20-podwright.conf $DROP_IN; systemctl daemon-reload; systemctl start kubelet"
  settled podwright
  eventually "the checkpoints are rebuilt" vm 'grep -qF "\"main\":\"2-3\"" /var/lib/kubelet/cpu_manager_state
    grep -qF "\"numaAffinity\":[1]" /var/lib/kubelet/memory_manager_state'
  expect_the_pinning
  expect "the pods after the swaps" "$(web_run) $(pid_of "$PINNED")" "$before $pinned"

  kubectl delete pod pinned too-wide --timeout=10m >/dev/null
  eventually "the CPUs are shared again" prints "0-3 0-1" place_of "$WEB"
  vm 'mv /root/kubelet.unpinned /etc/default/kubelet; systemctl restart kubelet'
  settled podwright
  # A later step starts the kubelet, which accepts no checkpoint of another policy.
  eventually "the checkpoints pin nothing" vm '! grep -qi static /var/lib/kubelet/{cpu,memory}_manager_state'
}
