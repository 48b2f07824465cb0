# Change the greeting and save: the pod is replaced at once.
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  containers:
    - name: greeter
      image: busybox:1.37 # The process runtime reads no image, and runs the host's sh.
      env:
        - name: GREETING
          value: Hello
        - name: POD
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
      command: [sh, -c]
      args:
        - |
          trap 'echo Goodbye; exit 0' TERM
          while true; do
            echo "$GREETING from $POD"
            sleep 5 & wait
          done
