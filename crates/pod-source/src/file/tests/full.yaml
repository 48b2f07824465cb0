# Has something for each default to apply to.
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels: {app: web}
spec:
  hostNetwork: true
  containers:
  - name: app
    image: registry.example:5000/web
    args: [--greeting, "grüß dich"]
    env:
    - name: NODE
      valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
    ports:
    - containerPort: 8080
    resources:
      limits: {cpu: 0.5, memory: 64Mi}
    readinessProbe: &probe
      httpGet: {port: 8080}
    livenessProbe: *probe
    volumeMounts:
    - {name: info, mountPath: /info}
  volumes:
  - name: scratch
  - name: host
    hostPath: {path: /srv}
  - name: info
    downwardAPI:
      items:
      - {path: name, mode: 0644, fieldRef: {fieldPath: metadata.name}}
