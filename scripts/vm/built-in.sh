# shellcheck shell=bash disable=SC2016 # the machine's shell expands what is quoted
# The steps of scripts/vm-test that put the built-in runtime in containerd's place.

switch_to_the_built_in_runtime() {
  kubectl scale deployment/web --replicas 0 >/dev/null
  vm 'rm /etc/kubernetes/manifests/static.yaml'
  kubectl delete pods -l app=web --timeout=10m >/dev/null
  eventually "the node has no pod left" vm 'test -z "$(ls /var/lib/kubelet/pods)"'
  vm 'systemctl stop kubelet; systemctl -q disable --now containerd; rm -f /var/lib/witness/stopped'
  vm 'dpkg -i /root/podwright.deb >/dev/null; echo PODWRIGHT_ARGS=--runtime=oci >/etc/default/podwright'
  vm "ln -sf /usr/share/podwright/20-podwright.conf $DROP_IN; systemctl daemon-reload; systemctl start kubelet"
  kubectl scale deployment/web --replicas 1 >/dev/null
  run_pods
  expect "the runtime" "$(web 'status.containerStatuses[0].containerID' | cut -d: -f1) $(vm 'pgrep -c containerd || true')" "oci 0"
}

confine_with_apparmor_and_memory() {
  expect "the AppArmor profile" "$(in_web 'cat /proc/1/attr/current')" "podwright-default (enforce)"
  kubectl run hungry --image lab.test/busybox:1 --restart=Never --overrides '{"spec": {"containers": [{"name": "main",
    "image": "lab.test/busybox:1", "command": ["tail", "/dev/zero"], "resources": {"limits": {"memory": "16Mi"}}}]}}' >/dev/null
  kubectl wait '--for=jsonpath={.status.phase}=Failed' --timeout=10m pod/hungry >/dev/null
  expect "the hungry pod's end" "$(kubectl get pod hungry -o 'jsonpath={.status.containerStatuses[0].state.terminated.reason}')" OOMKilled
  kubectl delete pod hungry --timeout=10m >/dev/null
}

run_a_privileged_pod() {
  local options='grep " /sys/fs/cgroup " /proc/mounts' before
  before=$(vm "$options")
  kubectl run mighty --image lab.test/busybox:1 --restart=Never --privileged --command -- \
    sh -c 'test -b /dev/vda && test -w /sys/fs/cgroup/cgroup.procs && grep -qx unconfined /proc/self/attr/current' >/dev/null
  kubectl wait '--for=jsonpath={.status.phase}=Succeeded' --timeout=10m pod/mighty >/dev/null
  expect "the options of the machine's cgroups" "$(vm "$options")" "$before"
  kubectl delete pod mighty --timeout=10m >/dev/null
}

upgrade_under_running_containers() {
  local before agent
  before="$(web_run) $(pid_of "$STATIC")" agent=$(unit kubelet MainPID)
  vm 'dpkg -i /root/podwright.deb >/dev/null'
  differs "$agent" unit kubelet MainPID || die "the upgrade did not restart the agent"
  settled podwright
  expect "the pods after the upgrade" "$(web_run) $(pid_of "$STATIC")" "$before"
}

free_the_addresses_of_the_last_boot() {
  eventually "only the new pod has an address" vm "test \"\$(cd /var/lib/cni/networks/lab; echo 10.*)\" = $(web status.podIP)"
  # Nothing was pulled again, so the store has outlasted the reboot.
  kubectl get events --field-selector "involvedObject.name=$(web metadata.name),reason=Pulled" -o 'jsonpath={.items[0].message}' |
    grep -q 'already present'
}
