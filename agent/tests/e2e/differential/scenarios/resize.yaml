# The kubelet may send ResizeCompleted for a pod's start too, and 1.34 has no other event of a resize.
in-place:
  ignore: [event Resize]
  main:
    run: idle
    resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {cpu: 200m, memory: 64Mi}}
    volumeMounts: [{name: facts, mountPath: /facts}]
  pod:
    volumes:
      - name: facts
        downwardAPI: {items: [{path: memory, resourceFieldRef: {containerName: main, resource: limits.memory}}]}
  steps:
    - wait: "Ready: True"
    - do: |
        kubectl patch pod subject --subresource resize -p '{"spec": {"containers": [{"name": "main", "resources":
          {"requests": {"cpu": "20m", "memory": "32Mi"}, "limits": {"cpu": "400m", "memory": "128Mi"}}}]}}'
    - until: &resized |
        kubectl get pod subject -o json | jq -e '(.status.conditions | all(.type | test("Resize") | not)) and
          [.spec | .initContainers[]?, .containers[] | .resources] == [.status | .initContainerStatuses[]?, .containerStatuses[] | .resources]'
    - see: "log main: up"
    - field: /status/containerStatuses/0/allocatedResources
    - field: /status/containerStatuses/0/resources
    - exec: limits 20; await 'grep 134217728 /facts/memory'
    - show: &limits-of-the-pod |
        uid=$(kubectl get pod subject -o jsonpath={.metadata.uid})
        cat /sys/fs/cgroup/{,memory/,cpu/}$LAB_CGROUP/kubepods/{,burstable/}pod$uid/{memory.max,memory.limit_in_bytes,cpu.max,cpu.cfs_quota_us} \
          2>/dev/null | sed 's/ .*//; s/9223[0-9]*/max/; s/-1/max/'
    - until: |
        kubectl get events | grep -F 'Pod resize completed: {"containers":[{"name":"main","resources":{"limits":{"cpu":"400m","memory":"128Mi"},"requests":{"cpu":"20m","memory":"32Mi"}}}]}'
    - do: |
        kubectl patch pod subject --subresource resize -p '{"spec": {"containers": [{"name": "main", "resources":
          {"limits": {"cpu": "100m", "memory": "48Mi"}}}]}}'
    - until: *resized
    - exec: limits 20
    - show: *limits-of-the-pod

sidecar-and-main-trade-places:
  ignore: [event Resize]
  pod:
    initContainers:
      - {name: side, restartPolicy: Always, run: idle, resources: {limits: {cpu: 30m, memory: 96Mi}}}
  main: {run: idle, resources: {limits: {cpu: 10m, memory: 32Mi}}}
  steps:
    - wait: ["Ready: True", "log side: up"]
    - do: |
        small='{"cpu": "10m", "memory": "32Mi"}' large='{"cpu": "30m", "memory": "96Mi"}'
        kubectl patch pod subject --subresource resize -p '{"spec": {
          "initContainers": [{"name": "side", "resources": {"requests": '"$small"', "limits": '"$small"'}}],
          "containers": [{"name": "main", "resources": {"requests": '"$large"', "limits": '"$large"'}}]}}'
    - until: *resized
    - see: "log main: up"
    - field: /status/initContainerStatuses/0/resources
    - field: /status/containerStatuses/0/resources
    - show: *limits-of-the-pod

policy-restarts-for-its-own-resource:
  ignore: [event Resize]
  pod: {restartPolicy: OnFailure}
  main:
    run: limits 10; idle
    resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {cpu: 200m, memory: 64Mi}}
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
  steps:
    - wait: "log main: up"
    - do: |
        kubectl patch pod subject --subresource resize -p '{"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "400m"}}}]}}'
    - until: *resized
    - see: "log main: up"
    - do: |
        kubectl patch pod subject --subresource resize -p '{"spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "128Mi"}}}]}}'
    - until: *resized
    - see: ["main restarts: 1", "Ready: True", "log main: up"]
    - show: *limits-of-the-pod

infeasible-keeps-the-old-size:
  ignore: [event Resize]
  pod: {restartPolicy: Always}
  main:
    run: limits 10; echo $CPU; idle
    resources: {requests: {cpu: 10m}}
    env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}]
  steps:
    - wait: "log main: up"
    - do: |
        kubectl patch pod subject --subresource resize -p '{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "9000"}}}]}}'
    - wait: "PodResizePending: True"
    - do: kubectl exec subject -- kill 1 || true
    - see: ["main restarts: 1", "Ready: True", "log main: up"]
    - field: /status/containerStatuses/0/allocatedResources
    - field: /status/containerStatuses/0/resources
    - do: |
        kubectl patch pod subject --subresource resize -p '{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "10m"}}}]}}'
    - until: *resized

deferred-until-there-is-room:
  ignore: [event Resize]
  alone: true
  objects: [{kind: Pod, name: other, spec: {containers: [{run: idle, resources: {requests: {memory: 64Mi}}}]}}]
  main: {run: idle, resources: {requests: {memory: 16Mi}}}
  steps:
    - focus: other
    - wait: "Ready: True"
    - focus: subject
    - wait: "Ready: True"
    - do: |
        all=$(kubectl get node lab-node -o jsonpath={.status.allocatable.memory})
        kubectl patch pod subject --subresource resize -p '{"spec": {"containers": [{"name": "main", "resources": {"requests": {"memory": "'$all'"}}}]}}'
    - wait: "PodResizePending: True"
    - show: |
        kubectl get pod subject -o json | jq -c '.status.conditions[] | select(.type | test("Resize")) |
          [.type, .reason, .observedGeneration, (.message | gsub("[0-9]{9,}"; "N"))]'
    - field: /status/containerStatuses/0/allocatedResources
    - delete: Pod/other
    - until: *resized
    - see: "log main: up"

memory-does-not-shrink-below-its-use:
  # The condition's message has the amount in use.
  ignore: [PodResizeInProgress, event Resize]
  pod: {volumes: [{name: data, emptyDir: {medium: Memory}}]}
  main:
    run: head -c 40000000 /dev/zero >/data/file; idle
    resources: {requests: {memory: 16Mi}, limits: {memory: 128Mi}}
    volumeMounts: [{name: data, mountPath: /data}]
  steps:
    - wait: "log main: up"
    - do: |
        kubectl patch pod subject --subresource resize -p '{"spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "32Mi"}}}]}}'
    - see: "PodResizeInProgress: True Error (cannot decrease memory limits:"
    - field: /status/containerStatuses/0/resources
    - exec: limits 2; rm /data/file
    - until: *resized
    - see: "log main: up"
    - exec: limits 2

pod-level-limits-hold-for-each-container:
  ignore: [event Resize]
  pod:
    resources: {requests: {cpu: 20m, memory: 32Mi}, limits: {cpu: 250m, memory: 128Mi}}
    initContainers: [{name: own, run: limits 10, resources: {requests: {cpu: 10m}, limits: {cpu: 100m, memory: 32Mi}}}]
  main: {run: limits 256; idle}
  steps:
    - see: "log main: up"
    - field: /status/containerStatuses/0/resources
    - show: *limits-of-the-pod

pod-level-resources-decide-the-qos-class:
  ignore: [event Resize]
  pod: {resources: {limits: {cpu: 50m, memory: 64Mi}}}
  main: {run: limits 51; idle}
  steps:
    - see: "log main: up"
    - show: *limits-of-the-pod

pod-level-requests-count-at-admission:
  pod: {resources: {requests: {cpu: "9000"}}}
  main: {}
  steps: [see: "phase: Failed"]

huge-pages-that-the-node-lacks:
  main: {resources: {limits: {hugepages-2Mi: 1Ti, memory: 16Mi}}}
  steps: [see: "phase: Failed"]
