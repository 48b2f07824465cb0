# Confines the observer to the labels, annotations and custom conditions of its own node's pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podwright-observe-markers
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/status]
  matchConditions:
    # Loose, because kustomize does not rewrite it for another namespace or a name prefix.
    - name: is-the-observer
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*podwright-observe')
  variables:
    - name: tokenNodes
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    # As maps, so that fields of later Kubernetes versions are compared too.
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
    - name: freeFields
      expression: >-
        {'metadata': ['labels', 'annotations', 'managedFields'], 'spec': [], 'status': ['conditions']}
    - name: kubeletConditions
      expression: >-
        ['AllContainersRestarting', 'ContainersReady', 'DisruptionTarget', 'Initialized',
        'PodReadyToStartContainers', 'PodResizeInProgress', 'PodResizePending', 'PodScheduled', 'Ready']
  validations:
    - expression: oldObject.spec.?nodeName.orValue('') in variables.tokenNodes
      reason: Forbidden
      message: the observer may change only pods on the node that its token is bound to
    - expression: >-
        variables.freeFields.all(part, [variables.before[part], variables.after[part]].all(fields,
          fields.all(field, field in variables.freeFields[part] ||
            (field in variables.before[part] && field in variables.after[part] &&
              variables.before[part][field] == variables.after[part][field]))))
      reason: Forbidden
      message: the observer may change only labels, annotations and conditions
    - expression: >-
        variables.kubeletConditions.all(name,
          oldObject.status.?conditions.orValue([]).filter(it, it.type == name) ==
          object.status.?conditions.orValue([]).filter(it, it.type == name))
      reason: Forbidden
      message: the observer may not change the kubelet's conditions
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podwright-observe-markers
spec:
  policyName: podwright-observe-markers
  validationActions: [Deny]
