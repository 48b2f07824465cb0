apiVersion: v1
kind: ServiceAccount
metadata:
  name: podwright-observe
  namespace: podwright
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podwright-observe
rules:
  # Namespaces are for a hook's namespace.labelSelector, and nodes for a NodeConfig's nodeSelector.
  - apiGroups: [""]
    resources: [pods, namespaces, nodes]
    verbs: [list, watch]
  - apiGroups: [podwright.io]
    resources: [nodeconfigs]
    verbs: [list, watch]
  # To say why an object is invalid.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podwright-observe
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podwright-observe
subjects:
  - kind: ServiceAccount
    name: podwright-observe
    namespace: podwright
