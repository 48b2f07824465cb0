too-much-cpu:
  main: {resources: {requests: {cpu: "9000"}}}
  steps: [see: "phase: Failed"]

too-much-memory-in-an-init-container:
  pod: {initContainers: [{name: first, resources: {requests: {memory: 900Ti}}}]}
  main: {}
  steps: [see: "phase: Failed"]

too-much-overhead:
  objects: [{kind: RuntimeClass, name: $NAMESPACE, handler: runc, overhead: {podFixed: {cpu: "9000"}}}]
  pod: {runtimeClassName: $NAMESPACE}
  main: {}
  steps: [see: "phase: Failed"]

too-much-storage:
  main: {resources: {requests: {ephemeral-storage: 900Ti}}}
  steps: [see: "phase: Failed"]

host-port-is-taken:
  main: {run: idle, ports: [{containerPort: 80, hostPort: 18081}]}
  steps:
    - wait: "Ready: True"
    - apply: {kind: Pod, name: same, spec: {containers: [{ports: [{containerPort: 81, hostPort: 18081, hostIP: 10.200.0.1}]}]}}
    - apply: {kind: Pod, name: udp, spec: {containers: [{ports: [{containerPort: 80, hostPort: 18081, protocol: UDP}]}]}}
    - focus: same
    - see: "phase: Failed"
    - focus: udp
    - see: "phase: Succeeded"

finished-pod-frees-its-host-port:
  main: {ports: [{containerPort: 80, hostPort: 18082}]}
  steps:
    - wait: ["phase: Succeeded", "PodReadyToStartContainers: False"]
    - apply: {kind: Pod, name: next, spec: {containers: [{ports: [{containerPort: 80, hostPort: 18082}]}]}}
    - focus: next
    - see: "phase: Succeeded"

node-selector-does-not-match:
  pod: {nodeSelector: {example.com/absent: label}}
  main: {}
  steps: [see: "phase: Failed"]

node-affinity-does-not-match:
  pod:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [lab-node]}]}]
  main: {}
  steps: [see: "phase: Failed"]

node-affinity-matches:
  pod:
    os: {name: linux}
    nodeSelector: {kubernetes.io/os: linux}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions: [{key: example.com/absent, operator: Exists}]
            - matchExpressions: [{key: example.com/absent, operator: DoesNotExist}]
              matchFields: [{key: metadata.name, operator: In, values: [lab-node]}]
  main: {}

other-operating-system:
  pod: {os: {name: windows}}
  main: {}
  steps: [see: "phase: Failed"]

# The controller manager is paused, or it would delete the pod before the node has judged it.
no-execute-taint:
  alone: true
  setup: |
    lab signal controller-manager STOP
    kubectl taint node lab-node example.com/closed=now:NoExecute example.com/full=now:NoSchedule
  pod: {tolerations: [{key: example.com/closed, operator: Exists}]}
  main: {}
  steps:
    - see: "phase: Succeeded"
    - apply: {kind: Pod, name: intolerant, spec: {containers: [{}]}}
    - focus: intolerant
    - see: "phase: Failed"
  finally: |
    kubectl taint node lab-node example.com/closed- example.com/full- || true
    lab signal controller-manager CONT

too-many-pods:
  alone: true
  steps:
    - until: test -z "$(kubectl get pods -A -o name --field-selector spec.nodeName=lab-node,status.phase!=Succeeded,status.phase!=Failed)"
    - do: "lab stop node; sed -i 's/^maxPods: 250/maxPods: 1/' $LAB/kubelet.yaml; lab again node"
    - apply: {kind: Pod, name: subject, spec: {containers: [{run: idle}]}}
    - wait: "Ready: True"
    - apply: {kind: Pod, name: second, spec: {containers: [{}]}}
    - focus: second
    - see: "phase: Failed"
  finally: "lab stop node; sed -i 's/^maxPods: 1$/maxPods: 250/' $LAB/kubelet.yaml; lab again node"
