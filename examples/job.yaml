# A Job with a sidecar: the worker fetches a page from it, and the Job still completes.
apiVersion: batch/v1
kind: Job
metadata:
  name: fetch
spec:
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: server
          image: 127.0.0.1:5000/busybox:1
          restartPolicy: Always
          command: [sh, -c, "trap 'exit 0' TERM; echo hello >/tmp/index.html; httpd -f -p 8080 -h /tmp & wait"]
          startupProbe:
            httpGet: {port: 8080}
            periodSeconds: 1
            failureThreshold: 60
      containers:
        - name: worker
          image: 127.0.0.1:5000/busybox:1
          command: [wget, -qO-, "http://127.0.0.1:8080/"]
