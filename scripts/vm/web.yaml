apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data: {greeting: hello}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      # Under emulation, a boot can take longer than the default five minutes.
      tolerations: [{operator: Exists, effect: NoExecute}]
      containers:
        - name: main
          image: lab.test/busybox:1
          command: [sh, -c, "trap 'touch /witness/stopped; exit' TERM; echo started; sleep 1000000 & wait"]
          resources: {requests: {cpu: 100m, memory: 32Mi}, limits: {cpu: 500m, memory: 64Mi}}
          volumeMounts:
            - {name: settings, mountPath: /settings}
            - {name: scratch, mountPath: /scratch}
            - {name: witness, mountPath: /witness}
      volumes:
        - {name: settings, configMap: {name: web}}
        - {name: scratch, emptyDir: {medium: Memory}}
        - {name: witness, hostPath: {path: /var/lib/witness, type: DirectoryOrCreate}}
