best-effort:
  main: {run: limits 2; cat /proc/self/oom_score_adj}

burstable:
  main:
    run: limits 51; cat /proc/self/oom_score_adj
    resources: {requests: {cpu: 50m, memory: 1Mi}, limits: {cpu: 1500m, memory: 100Mi}}

guaranteed:
  main: {run: limits 256, resources: {limits: {cpu: 250m, memory: 64Mi}}}

requests-alone-set-no-limit:
  main: {run: limits 2, resources: {requests: {cpu: 1m, memory: 8Mi}}}

cgroup-follows-the-qos-class:
  main: {run: idle, resources: {requests: {cpu: 10m}}}
  steps:
    - wait: "log main: up"
    - show: |
        uid=$(kubectl get pod subject -o jsonpath={.metadata.uid})
        find /sys/fs/cgroup/{,memory/}$LAB_CGROUP -path "*$uid" 2>/dev/null | sed "s|.*$LAB_CGROUP||"

# The container outlives the kill for a moment, as the runtime may otherwise miss the kernel's notice.
out-of-memory:
  main:
    run: (tail /dev/zero; sleep 3) >/dev/null 2>&1; exit 137
    resources: {limits: {memory: 32Mi}}
  steps: [see: "phase: Failed"]

overhead-counts-for-the-pod:
  objects: [{kind: RuntimeClass, name: $NAMESPACE, handler: runc, overhead: {podFixed: {cpu: 10m, memory: 16Mi}}}]
  pod: {runtimeClassName: $NAMESPACE}
  main: {run: limits 10; idle, resources: {requests: {cpu: 10m}, limits: {memory: 64Mi}}}
  steps:
    - see: "log main: up"
    - show: |
        uid=$(kubectl get pod subject -o jsonpath={.metadata.uid})
        cat /sys/fs/cgroup/{,memory/}$LAB_CGROUP/kubepods/burstable/pod$uid/memory.{max,limit_in_bytes} 2>/dev/null || true

unknown-runtime-handler:
  objects: [{kind: RuntimeClass, name: $NAMESPACE, handler: absent}]
  pod: {runtimeClassName: $NAMESPACE}
  main: {}
  steps: [see: event FailedCreatePodSandBox]
