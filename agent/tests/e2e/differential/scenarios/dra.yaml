# Each scenario has a driver of its own, whose journal is in $SCRATCH. The scheduler places the pods.
shared-claim:
  setup: &start lab start $NAMESPACE "$PLUGINS/lab-dra-driver" $NAMESPACE $SCRATCH
  finally: &stop rm -f refuse-*; kubectl delete pods --all --grace-period=1 --timeout=100s; lab stop $NAMESPACE
  ignore: &scheduling [FailedScheduling]
  objects:
    - &claim {kind: ResourceClaim, name: gpu, spec: &one {devices: {requests: [{name: one, exactly: {deviceClassName: $NAMESPACE}}]}}}
  pod: &named {nodeName: "", resourceClaims: &by-name [{name: device, resourceClaimName: gpu}]}
  main: &idle {run: idle, resources: &wanted {claims: [{name: device}]}}
  steps:
    - see: "Ready: True"
    - apply: {kind: Pod, name: second, spec: {nodeName: "", resourceClaims: *by-name, containers: [*idle]}}
    - focus: second
    - wait: "Ready: True"
    - do: kubectl delete pod subject
    - show: cat journal
    - do: kubectl delete pod second
    - show: cat journal

claim-from-a-template:
  setup: *start
  finally: *stop
  ignore: *scheduling
  objects: [{kind: ResourceClaimTemplate, name: gpu, spec: {spec: *one}}]
  pod: {nodeName: "", resourceClaims: [{name: device, resourceClaimTemplateName: gpu}]}
  main: &brief {run: echo done, resources: *wanted}
  steps:
    - see: "phase: Succeeded"
    - show: sed 's/-[^-]*$//' journal

driver-comes-late:
  setup: |
    "$PLUGINS/lab-dra-driver" $NAMESPACE $SCRATCH --all-nodes --publish-only
  finally: *stop
  ignore: *scheduling
  objects: [*claim]
  pod: *named
  main: *brief
  steps:
    # The view leaves out a warning in these words.
    - until: kubectl get events | grep -q 'FailedPrepareDynamicResources.*DRA driver $NAMESPACE is not registered'
    - see: "phase: Pending"
    - do: lab start $NAMESPACE "$PLUGINS/lab-dra-driver" $NAMESPACE $SCRATCH --all-nodes
    - see: "phase: Succeeded"
    - show: cat journal

driver-refuses:
  setup: touch refuse-prepare refuse-unprepare; lab start $NAMESPACE "$PLUGINS/lab-dra-driver" $NAMESPACE $SCRATCH
  finally: *stop
  # The kubelet only logs that a claim cannot be unprepared.
  ignore: [FailedScheduling, FailedUnprepareDynamicResources]
  objects: [*claim]
  pod: *named
  main: *idle
  steps:
    - see: &held-up "event FailedPrepareDynamicResources"
    - do: rm refuse-prepare
    - wait: "Ready: True"
    - delete: Pod/subject
    - until: grep -q 'refused unprepare' $LAB/log/$NAMESPACE.log
    - field: /status/phase
    - do: rm refuse-unprepare; kubectl wait --for=delete pod/subject --timeout=100s
    - show: cat journal

claim-is-not-reserved:
  objects: [*claim]
  pod: {resourceClaims: *by-name}
  main: *brief
  steps: [see: *held-up]

rolling-update-from-v1beta1:
  setup: lab start $NAMESPACE-old "$PLUGINS/lab-dra-driver" $NAMESPACE $SCRATCH --beta --instance old
  finally: *stop
  ignore: *scheduling
  objects: [*claim]
  pod: *named
  main: *idle
  steps:
    - wait: "Ready: True"
    - do: lab start $NAMESPACE "$PLUGINS/lab-dra-driver" $NAMESPACE $SCRATCH --instance new
    - until: grep -q 'registered. true' $LAB/log/$NAMESPACE.log
    - do: lab stop $NAMESPACE-old; kubectl delete pod subject
    - show: cat journal

slices-of-a-killed-driver:
  setup: *start
  steps:
    - until: grep -q 'registered. true' $LAB/log/$NAMESPACE.log
    - show: kubectl get resourceslice $NAMESPACE -o name
    - do: lab stop $NAMESPACE KILL
    - do: kubectl wait --for=delete resourceslice/$NAMESPACE --timeout=100s
    # The API server may delete them and still answer with an error.
    - until: grep -zqx kubelet $LAB/run/node.cmd || grep -aq 'deleted the ResourceSlices.*$NAMESPACE' $LAB/log/node.log
  finally: rm /var/lib/kubelet/plugins_registry/$NAMESPACE-reg.sock
