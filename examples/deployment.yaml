# Three web servers that say who they are. The image is in the registry of scripts/lab;
# on any other cluster, use docker.io/library/busybox.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: 127.0.0.1:5000/busybox:1
          command: [sh, -c]
          args:
            - |
              trap 'exit 0' TERM
              echo "version $VERSION on $HOSTNAME" >/tmp/index.html
              httpd -f -p 8080 -h /tmp &
              wait
          env:
            - {name: VERSION, value: "1"}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {port: http}
            periodSeconds: 1
