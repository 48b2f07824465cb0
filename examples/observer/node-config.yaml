# Gives hooks less time on every Linux node.
apiVersion: podwright.io/v1alpha1
kind: NodeConfig
metadata:
  name: quick-hooks
spec:
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
  priority: 10
  hookTimeout: 30s
