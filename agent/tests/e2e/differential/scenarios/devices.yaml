# Each scenario runs a lab-device-plugin of its own, which is steered through files in the scratch folder.

all-that-a-plugin-gives:
  setup: &plugin |
    printf '%s Healthy\n' a b c >devices
    lab start $NAMESPACE "$DEVICE_PLUGIN" $NAMESPACE.lab.test/gpu $SCRATCH --pre-start
    until kubectl get node lab-node -o jsonpath='{.status.allocatable}' | grep -q '$NAMESPACE.lab.test/gpu":"3"'; do sleep 0.5; done
  main:
    run: |
      env | grep ^LAB_ | sort
      echo "in the command: $(LAB_DEVICES)"
      stat -c '%n %F %t:%T' /dev/lab-*
      head -c 3 /dev/lab-c | wc -c
      mounted /lab-plugin | grep -o ' r.$'
      idle
    env: [{name: LAB_SHADOWED, value: by the pod}, {name: LAB_OWN, value: $(LAB_DEVICES)}]
    resources: {limits: {$NAMESPACE.lab.test/gpu: 2}}
  steps:
    - see: ["Ready: True", "log main: up"]
    - show: cat calls
    - show: |
        id=$(kubectl get pod subject -o jsonpath='{.status.containerStatuses[0].containerID}')
        lab cri annotations "${id#*//}" | jq -r '.["lab.test/devices"]'
  finally: &stop lab stop $NAMESPACE

init-containers-pass-them-on:
  setup: *plugin
  pod:
    initContainers:
      - {name: first, run: echo $LAB_DEVICES, resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}
      - {name: side, restartPolicy: Always, run: echo $LAB_DEVICES; idle, resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}
      - {name: second, run: echo $LAB_DEVICES, resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}
  main: {run: echo $LAB_DEVICES; idle, resources: {limits: {$NAMESPACE.lab.test/gpu: 2}}}
  steps:
    - see: ["Ready: True", "log main: up"]
    - show: cat calls
  finally: *stop

same-after-a-restart-and-free-after-the-end:
  setup: *plugin
  pod: {restartPolicy: OnFailure}
  main:
    run: echo $LAB_DEVICES; [ -e /scratch/again ] || { touch /scratch/again; exit 1; }
    resources: {limits: {$NAMESPACE.lab.test/gpu: 2}}
  steps:
    - wait: ["phase: Succeeded", "PodReadyToStartContainers: False"]
    - apply: {kind: Pod, name: next, spec: {containers: [{run: echo $LAB_DEVICES, resources: {limits: {$NAMESPACE.lab.test/gpu: 3}}}]}}
    - focus: next
    - see: "phase: Succeeded"
    - show: cat calls
  finally: *stop

health-and-shortage:
  setup: *plugin
  main: {run: idle, resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}
  steps:
    - wait: "Ready: True"
    - do: sed -i 's/a Healthy/a Unhealthy/' devices; lab signal $NAMESPACE HUP
    - until: kubectl get node lab-node -o jsonpath='{.status.allocatable}' | grep -q '$NAMESPACE.lab.test/gpu":"2"'
    - show: &counts kubectl get node lab-node -o json | jq -c '[.status | .capacity, .allocatable | .["$NAMESPACE.lab.test/gpu"]]'
    - apply: {kind: Pod, name: greedy, spec: {containers: [{resources: {limits: {$NAMESPACE.lab.test/gpu: 2}}}]}}
    - focus: greedy
    - see: "phase: Failed"
    - do: sed -i 's/ Healthy/ Unhealthy/' devices; lab signal $NAMESPACE HUP
    - until: kubectl get node lab-node -o jsonpath='{.status.allocatable}' | grep -q '$NAMESPACE.lab.test/gpu":"0"'
    - show: *counts
    - apply: {kind: Pod, name: late, spec: {containers: [{resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}]}}
    - focus: late
    - see: "phase: Failed"
    - focus: subject
    - see: "Ready: True"
  finally: *stop

registers-through-the-registry:
  setup: |
    echo a Healthy 0 >devices
    lab start $NAMESPACE "$DEVICE_PLUGIN" $NAMESPACE.lab.test/gpu $SCRATCH --registry
    until kubectl get node lab-node -o jsonpath='{.status.allocatable}' | grep -q '$NAMESPACE.lab.test/gpu":"1"'; do sleep 0.5; done
  main: {run: echo $LAB_DEVICES, resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}
  steps:
    - see: "phase: Succeeded"
    - show: cat calls $LAB/log/$NAMESPACE.log
    - do: *stop
    - until: kubectl get node lab-node -o jsonpath='{.status.allocatable}' | grep -q '$NAMESPACE.lab.test/gpu":"0"'
    - show: *counts
  finally: *stop

unknown-resource-is-ignored:
  main: {resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}

plugin-is-away:
  differs: The pod waits for the plugin, where the kubelet fails it.
  setup: *plugin
  steps:
    - do: *stop
    - until: kubectl get node lab-node -o jsonpath='{.status.allocatable}' | grep -q '$NAMESPACE.lab.test/gpu":"0"'
    - apply: {kind: Pod, name: subject, spec: {containers: [{resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}]}}
    - until: kubectl get events --field-selector type=Warning -o name | grep -q subject
    - do: lab again $NAMESPACE
    - until: kubectl get pod subject -o jsonpath='{.status.phase}' | grep -q 'Succeeded\|Failed'
    - see: "phase: "
  finally: *stop

allocate-fails:
  differs: The call is made again, where the kubelet fails the pod.
  setup: *plugin
  steps:
    - do: touch Allocate.fail
    - apply: {kind: Pod, name: subject, spec: {containers: [{resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}]}}
    - until: kubectl get events -o jsonpath='{.items[*].message}' | grep -q 'told to fail'
    - do: rm Allocate.fail
    - until: kubectl get pod subject -o jsonpath='{.status.phase}' | grep -q 'Succeeded\|Failed'
    - see: "phase: "
  finally: *stop

pre-start-fails:
  setup: *plugin
  steps:
    - do: touch PreStartContainer.fail
    - apply: {kind: Pod, name: subject, spec: {containers: [{resources: {limits: {$NAMESPACE.lab.test/gpu: 1}}}]}}
    - wait: "main: waiting CreateContainerConfigError"
    - do: rm PreStartContainer.fail
    - see: "phase: Succeeded"
  finally: *stop
