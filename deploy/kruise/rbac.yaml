apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwright-observe-kruise
rules:
  - apiGroups: [apps.kruise.io]
    resources: [podprobemarkers]
    verbs: [list, watch]
  - apiGroups: [apps.kruise.io]
    resources: [podprobemarkers/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podwright-observe-kruise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podwright-observe-kruise
subjects:
  - kind: ServiceAccount
    name: podwright-observe
    namespace: podwright
