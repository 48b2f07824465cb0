# shellcheck shell=bash disable=SC2016 # the machine's shell expands what is quoted
# What scripts/vm-test does with the machine, one function for each step.

DROP_IN=/etc/systemd/system/kubelet.service.d/20-podwright.conf
WEB='sleep 1000000' STATIC='sleep 1000001' PLAIN='sleep 1000002'

kubectl() { scripts/lab run kubectl "$@"; }
expect() { [ "$2" = "$3" ] || die "$1 is \"$2\", not \"$3\""; }
prints() { [[ $("${@:2}") = *$1* ]]; }
pid_of() { vm "pgrep -xf '$1'"; }
unit() { vm "systemctl show --value -p $2 $1"; }
web() { kubectl get pods -l app=web --field-selector status.phase=Running -o "jsonpath={.items[0].$1}"; }
in_web() { kubectl exec "$(web metadata.name)" -- sh -c "$1"; }
lease() { kubectl -n kube-node-lease get lease vm-node -o 'jsonpath={.spec.renewTime}'; }
differs() { local now; now=$("${@:2}") && [ "$now" != "$1" ]; }
web_run() { echo "$(pid_of "$WEB") $(web 'status.containerStatuses[0].containerID') $(web 'status.containerStatuses[0].restartCount')"; }

# settled AGENT: kubelet.service runs it, and it has taken the pods over far enough to update a volume.
settled() {
  local word=$RANDOM$RANDOM
  expect "the node's agent" "$(vm 'cat /proc/$(systemctl show --value -p MainPID kubelet)/comm')" "$1"
  eventually "the Lease is renewed" differs "$(lease)" lease
  kubectl patch configmap web -p "{\"data\": {\"greeting\": \"$word\"}}" >/dev/null
  eventually "the pod sees its new ConfigMap" prints "$word" in_web 'cat /settings/greeting'
  kubectl wait --for=condition=Ready --timeout=10m node/vm-node "pod/$(web metadata.name)" >/dev/null
  eventually "the pod's log is served" prints started kubectl logs "$(web metadata.name)"
}

install_the_package() {
  expect "the cgroup hierarchy" "$(vm 'stat -fc %T /sys/fs/cgroup')" cgroup2fs
  vm 'systemctl restart containerd; dpkg -i /root/podwright.deb >/dev/null'
  vm 'test -s /usr/share/man/man1/podwright-run.1.gz -a -s /usr/share/bash-completion/completions/podwright'
  expect "the unit after the install" "$(unit podwright ActiveState)" inactive
  vm "ln -s /usr/share/podwright/20-podwright.conf $DROP_IN; systemctl daemon-reload; systemctl -q enable kubelet"
  expect "what systemd-analyze says" "$(vm 'systemd-analyze verify podwright.service podwright-observe.service kubelet.service')" ""
}

join_with_kubeadm() {
  vm 'kubeadm join --discovery-file /root/cluster.kubeconfig --tls-bootstrap-token vmtest.0123456789abcdef' >"$LAB/log/kubeadm.log" ||
    die "kubeadm join failed: $(<"$LAB/log/kubeadm.log")"
  vm 'test -L /var/lib/kubelet/pki/kubelet-client-current.pem'
  expect_the_kernel_settings
}

run_pods() {
  vm 'install -D -t /etc/kubernetes/manifests /root/static.yaml'
  kubectl apply -f scripts/vm/web.yaml >/dev/null
  kubectl rollout status deployment/web --timeout=15m >/dev/null
  eventually "the static pod's mirror runs" prints Running kubectl get pod static-vm-node
  settled podwright
  eventually "systemd shows the pods" prints "Node vm-node has 2 pods" unit kubelet StatusText
  in_web 'echo kept >/scratch/file'
}

limit_pods_on_cgroup_v2() {
  local uid pods=/sys/fs/cgroup/kubepods.slice slice allocatable
  uid=$(web metadata.uid)
  slice=$pods/kubepods-burstable.slice/kubepods-burstable-pod${uid//-/_}.slice
  # systemd would undo, at a reload, any limit that was written behind its back.
  vm 'systemctl daemon-reload'
  expect "the pod's limits" "$(vm "cat $slice/{memory.max,cpu.max,pids.max} | xargs")" "67108864 50000 100000 200"
  vm "grep -q ${slice#/sys/fs/cgroup}/ /proc/$(pid_of "$WEB")/cgroup"
  allocatable=$(vm 'echo $(( ($(awk "/MemTotal/ { print \$2 }" /proc/meminfo) - 200 * 1024) / 4 * 4096 ))')
  expect "the memory of all pods" "$(vm "cat $pods/memory.max")" "$allocatable"
  kubectl get --raw /api/v1/nodes/vm-node/proxy/stats/summary |
    jq -e '[.node, .pods[], .pods[].containers[] | .memory.workingSetBytes > 0 and .cpu.usageCoreNanoSeconds > 0] | length == 5 and all' >/dev/null ||
    die "/stats/summary lacks some usage"
  expect_no_swap

  kubectl run brief --image lab.test/busybox:1 --restart=Never --command -- true >/dev/null
  kubectl wait '--for=jsonpath={.status.phase}=Succeeded' --timeout=10m pod/brief >/dev/null
  uid=$(kubectl get pod brief -o 'jsonpath={.metadata.uid}')
  kubectl delete pod brief --timeout=10m >/dev/null
  eventually "the deleted pod's slice is gone" \
    vm "test -z \"\$(systemctl list-units --no-legend '*${uid//-/_}*'; find $pods -name '*${uid//-/_}*')\""
}

# The agent and runc then have only systemd's private socket.
run_pods_without_dbus() {
  local uid slice
  vm 'systemctl mask --runtime --now dbus.socket dbus.service 2>/dev/null; ! busctl list >/dev/null 2>&1'
  vm 'systemctl restart kubelet'
  kubectl run busless --image lab.test/busybox:1 --overrides '{"spec": {"terminationGracePeriodSeconds": 1, "containers": [
    {"name": "main", "image": "lab.test/busybox:1", "command": ["sleep", "1000"], "resources": {"limits": {"memory": "32Mi"}}}]}}' >/dev/null
  kubectl wait --for=condition=Ready --timeout=10m pod/busless >/dev/null
  uid=$(kubectl get pod busless -o 'jsonpath={.metadata.uid}')
  slice=kubepods-burstable-pod${uid//-/_}.slice
  expect "the slice's limit" "$(unit "$slice" MemoryMax)" 33554432
  kubectl delete pod busless --timeout=10m >/dev/null
  eventually "the slice is gone" prints inactive unit "$slice" ActiveState
  # The later steps need logind, and the agent's lock on it.
  vm 'systemctl -q unmask --runtime dbus.socket dbus.service; systemctl start dbus; systemctl restart systemd-logind kubelet'
  settled podwright
}

# Before any kubelet has run since the boot.
expect_the_kernel_settings() {
  eventually "the iptables chains are made" \
    vm 'iptables -t mangle -S KUBE-IPTABLES-HINT && ip6tables -t mangle -S KUBE-IPTABLES-HINT && iptables -C OUTPUT -j KUBE-FIREWALL'
  expect "the kernel's values" \
    "$(vm 'cd /proc/sys; cat vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes} | xargs')" \
    "1 0 10 1 1000000 25000000"
}

expect_no_swap() {
  local process
  # The one has a memory limit, and the other has none.
  for process in "$WEB" "$STATIC"; do
    expect "the swap limit of $process" "$(vm "cat /sys/fs/cgroup\$(cut -d: -f3 /proc/$(pid_of "$process")/cgroup)/memory.swap.max")" 0
  done
}

restart_and_hang_the_agent() {
  local before agent
  before="$(web_run) $(pid_of "$STATIC")"
  vm 'systemctl restart kubelet'
  agent=$(unit kubelet MainPID)
  vm "kill -STOP $agent"
  eventually "the watchdog replaces the agent" prints "Watchdog timeout" vm 'journalctl -u kubelet -n 50'
  eventually "the new agent is ready" vm "systemctl -q is-active kubelet; test ! -e /proc/$agent"
  settled podwright
  expect "the pods after the restarts" "$(web_run) $(pid_of "$STATIC")" "$before"
}

outlast_the_api_server() {
  local agent fed
  agent=$(unit kubelet MainPID)
  scripts/lab stop apiserver KILL
  eventually "the status line names the outage" prints "waiting for the API server" unit kubelet StatusText
  # These span more than the watchdog's limit.
  for _ in 1 2 3 4; do
    fed=$(unit kubelet WatchdogTimestampMonotonic)
    eventually "the watchdog is fed" differs "$fed" unit kubelet WatchdogTimestampMonotonic
  done
  expect "the agent's process" "$(unit kubelet MainPID)" "$agent"
  scripts/lab again apiserver
  eventually "the API server is back" kubectl get --raw /readyz
}

go_back_to_the_kubelet() {
  local before
  before=$(web_run)
  vm "rm $DROP_IN; systemctl daemon-reload; systemctl restart kubelet"
  settled kubelet
  expect "the pod under the kubelet" "$(web_run) $(in_web 'cat /scratch/file')" "$before kept"
  eventually "the kubelet runs the static pod" vm "test \$(pgrep -cxf '$STATIC') = 1"
}

swap_podwright_in() {
  local before
  before="$(web_run) $(pid_of "$STATIC")"
  vm 'xargs -0 -a <(tail -z -n +2 /proc/$(systemctl show --value -p MainPID kubelet)/cmdline) podwright check'
  vm "ln -s /usr/share/podwright/20-podwright.conf $DROP_IN; systemctl daemon-reload; systemctl restart kubelet"
  settled podwright
  expect "the pods under podwright" "$(web_run) $(pid_of "$STATIC") $(in_web 'cat /scratch/file')" "$before kept"
}

reboot_the_machine() {
  local boot old
  boot=$(vm 'cat /proc/sys/kernel/random/boot_id') old=$(web metadata.name)
  eventually "podwright holds up a shutdown" prints podwright vm 'systemd-inhibit --list'
  vm 'test ! -e /var/lib/witness/stopped; systemd-run -q --on-active=1 systemctl reboot'
  # A connection that is open when the machine goes down may never be closed.
  VM_SECONDS=20 eventually "the machine has booted again" differs "$boot" vm 'cat /proc/sys/kernel/random/boot_id'
  vm 'test -e /var/lib/witness/stopped' || die "the pod was not stopped before the reboot"
  expect "the old pod's reason" "$(kubectl get pod "$old" -o 'jsonpath={.status.reason}')" Terminated
  eventually "the pods run again" vm "pgrep -xf '$WEB'; pgrep -xf '$STATIC'"
  eventually "the new pod is running" web metadata.name
  settled podwright
  expect_the_kernel_settings
}

scrape_cgroup_v2() {
  local page series
  page=$(kubectl get --raw /api/v1/nodes/vm-node/proxy/metrics/cadvisor | grep -F 'container="main"' | grep -F "pod=\"$(web metadata.name)\"")
  for series in 'spec_memory_limit_bytes{.*} 67108864$' 'spec_cpu_quota{.*} 50000$' 'memory_working_set_bytes{.*} [1-9]' \
    'cpu_cfs_periods_total{.*} [1-9]' 'processes{.*} [1-9]' 'pressure_cpu_waiting_seconds_total{'; do
    grep -q "^container_$series" <<<"$page" || die "/metrics/cadvisor lacks container_$series"
  done
}

look_up_on_cgroup_v2() {
  local pid cgroup key socket=/run/pods.sock
  kubectl config view --raw --flatten | sed 's/127.0.0.1/10.200.0.1/' >"$LAB/lookup.kubeconfig"
  vm "umask 077; base64 -d >/root/lookup.kubeconfig <<<$(base64 -w0 "$LAB/lookup.kubeconfig")"
  vm "systemd-run -q -u lookups -E KUBECONFIG=/root/lookup.kubeconfig podwright observe --node vm-node --pods-socket $socket"
  pid=$(pid_of "$WEB")
  cgroup=/sys/fs/cgroup$(vm "cut -d: -f3 /proc/$pid/cgroup")
  eventually "the socket answers" vm "podwright lookup --socket $socket --pid $pid"
  for key in "--pid $pid" "--cgroup $cgroup"; do
    expect "the answer to $key" "$(vm "podwright lookup --socket $socket $key -o json" | jq -r '"\(.name) \(.container)"')" "$(web metadata.name) main"
  done
  vm 'systemctl stop lookups'
}

run_the_observer() {
  kubectl config view --raw --flatten | sed 's/127.0.0.1/10.200.0.1/' >"$LAB/observe.kubeconfig"
  vm "umask 077; base64 -d >/etc/podwright/observe.kubeconfig <<<$(base64 -w0 "$LAB/observe.kubeconfig")"
  vm 'echo PODWRIGHT_ARGS=--hooks-dir=/etc/podwright/hooks >/etc/default/podwright-observe; systemctl start podwright-observe'
  eventually "the hook has seen the pods" vm 'grep -q static-vm-node /var/lib/podwright-observe/seen'
  eventually "systemd shows the pods" prints "Node vm-node has" unit podwright-observe StatusText
  vm 'systemd-analyze security --threshold=20 podwright-observe | tail -n 1'
}

run_processes_under_the_unit() {
  local before
  vm "echo 'PODWRIGHT_CONFIG_ARGS=--runtime=process --root-dir=/var/lib/plain --pod-manifest-path=/root/pods' >/etc/default/podwright"
  vm 'echo KUBELET_KUBEADM_ARGS= >>/etc/default/podwright; systemctl start podwright'
  expect "kubelet.service beside podwright.service" "$(unit kubelet ActiveState)" inactive
  eventually "the process runs" pid_of "$PLAIN"
  before=$(pid_of "$PLAIN")
  vm 'systemctl restart podwright'
  eventually "the new agent has adopted it" prints Running vm 'podwright pods --root-dir /var/lib/plain'
  vm 'systemctl stop podwright'
  expect "the process after a restart and a stop" "$(pid_of "$PLAIN")" "$before"
  vm 'podwright stop --root-dir /var/lib/plain; rm /etc/default/podwright; systemctl start kubelet'
}

upgrade_and_remove_the_package() {
  local before agent
  before=$(web_run) agent=$(unit kubelet MainPID)
  vm 'dpkg -i /root/podwright.deb >/dev/null'
  differs "$agent" unit kubelet MainPID || die "the upgrade did not restart the agent"
  settled podwright
  vm "dpkg --purge podwright >/dev/null; test ! -L $DROP_IN; ! pgrep -x podwright"
  settled kubelet
  expect "the pod after the removal" "$(web_run)" "$before"
}
