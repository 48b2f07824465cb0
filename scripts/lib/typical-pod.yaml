# For scripts/order-code: what most pods have, and the examples lack.
apiVersion: v1
kind: ConfigMap
metadata: {name: typical}
data: {idle: first}
---
apiVersion: v1
kind: Secret
metadata: {name: typical}
stringData: {key: value}
---
apiVersion: v1
kind: Pod
metadata:
  name: typical
  labels: {app: web}
spec:
  volumes:
    - {name: config, configMap: {name: typical}}
    - {name: secret, secret: {secretName: typical}}
  containers:
    - name: main
      image: 127.0.0.1:5000/busybox:2
      command: [sh, -c, "trap 'exit 0' TERM; httpd -f -p 8080 -h /typical & wait"]
      envFrom: [{secretRef: {name: typical}}]
      resources: {requests: {cpu: 10m, memory: 8Mi}, limits: {memory: 64Mi}}
      volumeMounts:
        - {name: config, mountPath: /typical}
        - {name: secret, mountPath: /secret}
      readinessProbe: {httpGet: {port: 8080, path: /idle}, periodSeconds: 1}
      livenessProbe: {tcpSocket: {port: 8080}}
