apiVersion: v1
kind: Namespace
metadata:
  name: podwright
  labels:
    pod-security.kubernetes.io/enforce: restricted
