apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwright-observe-markers
rules:
  - apiGroups: [podwright.io]
    resources: [podprobemarkers]
    verbs: [list, watch]
  # RBAC cannot name a node or a field: policy.yaml narrows the patch.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podwright-observe-markers
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podwright-observe-markers
subjects:
  - kind: ServiceAccount
    name: podwright-observe
    namespace: podwright
