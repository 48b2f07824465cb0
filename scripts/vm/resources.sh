# shellcheck shell=bash disable=SC2016 # the machine's shell expands what is quoted
# The steps of scripts/vm-test for resizing, swap and huge pages. Each leaves the machine as it found it.

KUBELET_CONFIG=/var/lib/kubelet/config.yaml

# start_pod NAME RESOURCES [VOLUME]: an idle pod, with the volume at /data.
start_pod() {
  jq -n --arg name "$1" --argjson resources "$2" --argjson volume "${3:-"{}"}" '{
    apiVersion: "v1", kind: "Pod", metadata: {name: $name},
    spec: {terminationGracePeriodSeconds: 1, volumes: [{name: "data", emptyDir: $volume}], containers: [{
      name: "main", image: "lab.test/busybox:1", command: ["sleep", "2000000"], resources: $resources,
      volumeMounts: [{name: "data", mountPath: "/data"}]}]}}' >"$LAB/pod.json"
  kubectl create -f "$LAB/pod.json" >/dev/null
  kubectl wait --for=condition=Ready --timeout=15m "pod/$1" >/dev/null
}

field() { kubectl get "$1" -o "jsonpath={$2}"; }
resize() { kubectl patch pod "$1" --subresource resize -p "{\"spec\": {\"containers\": [{\"name\": \"main\", \"resources\": $2}]}}" >/dev/null; }

# in_cgroup POD FILE...: of the Burstable pod's slice. A file after "main/" is one of its container's scope,
# or of the child in which crun keeps the limits.
in_cgroup() {
  local uid id
  uid=$(field "pod/$1" .metadata.uid) id=$(field "pod/$1" '.status.containerStatuses[0].containerID')
  local names=("${@:2}")
  vm "cd /sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod${uid//-/_}.slice
    main=\$(ls -d *-${id#*//}.scope{,/container} 2>/dev/null | tail -n 1 || true)
    cat ${names[*]/#main/\$main} | xargs"
}

# is_resized POD MEMORY: the status shows that limit, and no resize is under way.
is_resized() {
  [ "$(field "pod/$1" '.status.containerStatuses[0].resources.limits.memory')" = "$2" ] &&
    ! prints PodResize field "pod/$1" '.status.conditions[*].type'
}

restart_the_agent() {
  vm 'systemctl restart kubelet'
  settled podwright
}

resize_on_cgroup_v2() {
  local limits=({,main/}{memory.max,cpu.max,cpu.weight})
  start_pod sized '{"requests": {"cpu": "100m", "memory": "16Mi"}, "limits": {"cpu": "200m", "memory": "64Mi"}}' '{"medium": "Memory"}'
  resize sized '{"requests": {"cpu": "300m"}, "limits": {"cpu": "500m", "memory": "128Mi"}}'
  eventually "the pod has grown" is_resized sized 128Mi
  # systemd would undo, at a reload, any limit that was written behind its back.
  vm 'systemctl daemon-reload'
  expect "the grown pod's limits" "$(in_cgroup sized "${limits[@]}")" "134217728 50000 100000 12 134217728 50000 100000 12"

  # Here the kernel would meet the lower limit by killing.
  kubectl exec sized -- sh -c 'head -c 40000000 /dev/zero >/data/file'
  resize sized '{"requests": {"cpu": "100m"}, "limits": {"cpu": "200m", "memory": "32Mi"}}'
  eventually "the shrinking waits" prints "below current usage" field pod/sized '.status.conditions[*].message'
  restart_the_agent
  expect "the limit of a pod that uses more" "$(in_cgroup sized memory.max main/memory.max)" "134217728 134217728"
  kubectl exec sized -- rm /data/file
  eventually "the pod has shrunk" is_resized sized 32Mi
  expect "the shrunk pod's limits" "$(in_cgroup sized "${limits[@]}")" "33554432 20000 100000 4 33554432 20000 100000 4"
  expect "its swap" "$(in_cgroup sized main/memory.swap.max)" 0
  expect "its restarts" "$(field pod/sized '.status.containerStatuses[0].restartCount')" 0
  kubectl delete pod sized --timeout=10m >/dev/null
}

give_pods_swap() {
  local memory swap
  vm 'fallocate -l 256M /swap; chmod 600 /swap; mkswap /swap >/dev/null; swapon /swap'
  vm "cp $KUBELET_CONFIG /root/config.yaml; sed -i '/^memorySwap:/d; /^failSwapOn:/d' $KUBELET_CONFIG
    printf '\nfailSwapOn: false\nmemorySwap: {swapBehavior: LimitedSwap}\n' >>$KUBELET_CONFIG"
  restart_the_agent
  memory=$(($(vm 'awk "/MemTotal/ { print \$2 }" /proc/meminfo') * 1024))
  swap=$(($(vm 'awk "/SwapTotal/ { print \$2 }" /proc/meminfo') * 1024))
  eventually "the Node shows its swap" prints "$swap" field node/vm-node .status.nodeInfo.swap.capacity

  start_pod bursting '{"requests": {"memory": "128Mi"}, "limits": {"memory": "256Mi"}}'
  start_pod exact '{"limits": {"memory": "64Mi"}}'
  vm 'systemctl daemon-reload'
  # The kernel counts in pages.
  expect "a Burstable container's swap" "$(in_cgroup bursting main/memory.swap.max)" $(((128 << 20) * swap / memory / 4096 * 4096))
  expect "the swap of a container that cannot burst" "$(in_cgroup exact main/memory.swap.max)" 0
  resize bursting '{"requests": {"memory": "256Mi"}, "limits": {"memory": "384Mi"}}'
  eventually "the pod has grown" is_resized bursting 384Mi
  expect "its swap after a resize" "$(in_cgroup bursting main/memory.swap.max)" $(((256 << 20) * swap / memory / 4096 * 4096))

  kubectl delete pod bursting exact --timeout=10m >/dev/null
  vm "swapoff /swap; rm /swap; mv /root/config.yaml $KUBELET_CONFIG"
  restart_the_agent
  eventually "the Node shows no swap" differs "$swap" field node/vm-node .status.nodeInfo.swap.capacity
}

give_pods_huge_pages() {
  local pool=/sys/kernel/mm/hugepages/hugepages-2048kB memory
  memory=$(field node/vm-node .status.allocatable.memory)
  vm "sync; echo 3 >/proc/sys/vm/drop_caches; echo 1 >/proc/sys/vm/compact_memory; echo 8 >$pool/nr_hugepages"
  expect "the machine's huge pages" "$(vm "cat $pool/nr_hugepages")" 8
  restart_the_agent
  eventually "the Node offers them" prints 16777216 huge_pages_offered
  eventually "they are no longer offered as memory" differs "$memory" field node/vm-node .status.allocatable.memory

  start_pod paged '{"limits": {"hugepages-2Mi": "4Mi", "memory": "64Mi"}}' '{"medium": "HugePages"}'
  start_pod plain '{"limits": {"memory": "64Mi"}}'
  vm 'systemctl daemon-reload'
  expect "the pods' limits" "$(in_cgroup paged hugetlb.2MB.max) $(in_cgroup plain hugetlb.2MB.max)" "4194304 0"
  prints "/data hugetlbfs" kubectl exec paged -- cat /proc/mounts || die "the volume is no hugetlbfs"
  kubectl exec paged -- fallocate -l 4194304 /data/fits
  expect "the free pages" "$(vm "cat $pool/free_hugepages")" 6
  ! kubectl exec paged -- fallocate -l 2097152 /data/more 2>/dev/null || die "a pod took more huge pages than it asked for"

  kubectl delete pod paged plain --timeout=10m >/dev/null
  eventually "the pages are free again" vm "test \$(cat $pool/free_hugepages) = 8"
  vm "echo 0 >$pool/nr_hugepages"
  restart_the_agent
  eventually "the Node offers none" differs 16777216 huge_pages_offered
}

# In bytes, however the API server spells them.
huge_pages_offered() { numfmt --from=auto "$(field node/vm-node .status.allocatable.hugepages-2Mi)"; }
