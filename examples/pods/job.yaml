# An init container, then work that runs once and completes.
apiVersion: v1
kind: Pod
metadata:
  name: job
spec:
  restartPolicy: OnFailure
  initContainers:
    - name: prepare
      image: busybox:1.37
      command: [uname, -sm]
  containers:
    - name: count
      image: busybox:1.37
      command: [sh, -c, 'seq 3; echo done']
