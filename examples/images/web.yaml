# A real image, and a volume that outlasts its container. Open http://localhost:8088.
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  volumes:
    - name: pages
      emptyDir: {}
  containers:
    - name: server
      image: busybox:1.37
      command: [sh, -c]
      args:
        - |
          trap 'exit 0' TERM
          echo "Hello from $(hostname), started at $(date)" >>/pages/index.html
          httpd -f -v -p 8088 -h /pages & wait
      volumeMounts:
        - {name: pages, mountPath: /pages}
