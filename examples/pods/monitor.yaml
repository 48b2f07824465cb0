# A service with probes and a hook, which run as commands beside it.
apiVersion: v1
kind: Pod
metadata:
  name: monitor
spec:
  containers:
    - name: load
      image: busybox:1.37
      command: [sh, -c]
      args:
        - |
          trap 'exit 0' TERM
          while true; do
            echo "load average: `cut -d' ' -f1-3 /proc/loadavg`"
            sleep 10 & wait
          done
      readinessProbe:
        exec: {command: [test, -r, /proc/loadavg]}
      livenessProbe:
        exec: {command: [cat, /proc/uptime]}
        periodSeconds: 30
        timeoutSeconds: 5
      lifecycle:
        preStop:
          exec: {command: [echo, draining]}
