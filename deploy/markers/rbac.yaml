apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwright-observe-markers
rules:
  - apiGroups: [podwright.io]
    resources: [podprobemarkers]
    verbs: [list, watch]
  - apiGroups: [podwright.io]
    resources: [podprobemarkers/status]
    verbs: [patch]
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
---
# The holder of this Lease counts the markers' pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podwright-observe-markers
  namespace: podwright
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podwright-marker-counts]
    verbs: [list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podwright-observe-markers
  namespace: podwright
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podwright-observe-markers
subjects:
  - kind: ServiceAccount
    name: podwright-observe
    namespace: podwright
