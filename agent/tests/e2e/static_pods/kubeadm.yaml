# Laid out as kubeadm lays out a part of the control plane.
apiVersion: v1
kind: Pod
metadata:
  annotations:
    kubeadm.kubernetes.io/etcd.advertise-client-urls: https://10.200.0.1:2379
  creationTimestamp: null
  labels:
    component: web
    tier: control-plane
  name: web
  namespace: NAMESPACE
spec:
  containers:
  - command:
    - sh
    - -c
    - echo ok > /data/livez; echo serving; exec httpd -f -p 127.0.0.1:12381 -h /data
    image: 127.0.0.1:5000/busybox:1
    imagePullPolicy: IfNotPresent
    livenessProbe:
      failureThreshold: 8
      httpGet: {host: 127.0.0.1, path: /livez, port: probe-port, scheme: HTTP}
      initialDelaySeconds: 10
      periodSeconds: 10
      timeoutSeconds: 15
    name: web
    ports:
    - {containerPort: 12381, name: probe-port, protocol: TCP}
    readinessProbe:
      httpGet: {host: 127.0.0.1, path: /livez, port: probe-port}
      periodSeconds: 1
    resources:
      requests: {cpu: 100m, memory: 100Mi}
    startupProbe:
      failureThreshold: 240
      httpGet: {host: 127.0.0.1, path: /livez, port: probe-port}
      periodSeconds: 1
    volumeMounts:
    - {mountPath: /data, name: data}
    - {mountPath: /etc/lab/ca.crt, name: ca, readOnly: true}
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext:
    seccompProfile:
      type: RuntimeDefault
  terminationGracePeriodSeconds: 1
  volumes:
  - hostPath: {path: LAB/run/NAMESPACE, type: DirectoryOrCreate}
    name: data
  - hostPath: {path: LAB/pki/ca.crt, type: File}
    name: ca
status: {}
