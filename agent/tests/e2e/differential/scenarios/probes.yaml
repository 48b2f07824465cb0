# Probes here run every second and time out after a minute, unless they say otherwise.

readiness-exec-comes-and-goes:
  main: {run: idle, readinessProbe: {exec: {command: [test, -e, /scratch/ready]}, failureThreshold: 1}}
  steps:
    - see: [event Unhealthy, "log main: up"]
    - do: touch ready
    - see: "Ready: True"
    - do: rm ready
    - see: "Ready: False"

readiness-exec-expands-variables:
  main:
    run: idle
    env: [{name: WORD, value: same}]
    readinessProbe: {exec: {command: [test, "$(WORD)", "=", same]}}
  steps: [see: "Ready: True"]

# The probe keeps the values that the container was started with, and has none of the image's.
readiness-exec-expands-variables-from-objects:
  differs: The kubelet expands only the values that are written in `env`.
  main:
    run: idle
    envFrom: [{configMapRef: {name: settings}}]
    env: [{name: ROLE, valueFrom: {configMapKeyRef: {name: settings, key: KIND}}}]
    readinessProbe:
      exec: {command: [sh, -c, 'echo "$0" >>/scratch/seen; test -e /scratch/go', "$(ROLE) $(KIND) $(PATH)"]}
      failureThreshold: 1
  steps:
    - wait: "main: waiting CreateContainerConfigError"
    - apply: {kind: ConfigMap, name: settings, data: {KIND: leader}}
    - wait: event Unhealthy
    - apply: {kind: ConfigMap, name: settings, data: {KIND: edited}}
    - do: touch go
    - wait: "Ready: True"
    - do: rm go
    - wait: "Ready: False"
    - show: sort -u seen

readiness-exec-times-out:
  main: {run: idle, readinessProbe: {exec: {command: [sleep, "30"]}, timeoutSeconds: 1}}
  steps: [see: event Unhealthy]

readiness-initial-delay:
  main: {run: idle, readinessProbe: {exec: {command: ["true"]}, initialDelaySeconds: 3600}}
  pod: {containers: [{name: prompt, run: idle, readinessProbe: {exec: {command: ["true"]}, initialDelaySeconds: 2}}]}
  steps: [see: "prompt started: true, ready: true"]

# Two successes in a row never come, and neither do two failures.
thresholds-count-in-a-row:
  main:
    run: idle
    readinessProbe:
      exec: {command: [sh, -c, "echo >>/scratch/ready; [ $(($(wc -l </scratch/ready) % 2)) = 0 ]"]}
      successThreshold: 2
    livenessProbe:
      exec: {command: [sh, -c, "echo >>/scratch/live; [ $(($(wc -l </scratch/live) % 2)) = 0 ]"]}
      failureThreshold: 2
  steps:
    - until: (( $(wc -l <ready) >= 5 && $(wc -l <live) >= 5 ))
    - see: "main: running"

readiness-http-by-named-port:
  main:
    run: "serve; echo up; await '[ -e /scratch/go ]'; touch /tmp/ready; idle >/dev/null"
    ports: [{name: web, containerPort: 8080}]
    readinessProbe: {httpGet: {port: web, path: /ready}}
  steps:
    - see: [event Unhealthy, "log main: up"]
    - do: touch go
    - see: "Ready: True"

http-request-headers:
  main:
    run: |
      mkdir /tmp/cgi-bin
      cat >/tmp/cgi-bin/probe <<'END'
      #!/bin/sh
      env | grep -e ^HTTP_ -e ^REQUEST_ | sed 's|probe/.*|probe/|' | sort >/tmp/$QUERY_STRING; mv /tmp/$QUERY_STRING /scratch; echo
      END
      chmod +x /tmp/cgi-bin/probe; serve; idle
    startupProbe: {httpGet: {port: 8080, path: "/cgi-bin/probe?plain"}, failureThreshold: 900}
    readinessProbe:
      httpGet:
        port: 8080
        path: /cgi-bin/probe?custom
        httpHeaders: [{name: Host, value: example.test}, {name: X-Probe, value: one}, {name: User-Agent, value: mine}, {name: Accept, value: ""}]
  steps: [wait: "Ready: True", show: cat plain, show: cat custom]

# httpd redirects /folder to /folder/, which is missing its index in the second container.
http-follows-a-redirect:
  main:
    run: mkdir /tmp/good /tmp/bad; touch /tmp/good/index.html; serve; idle
    readinessProbe: {httpGet: {port: 8080, path: /good}}
  pod: {containers: [{name: bad, run: idle, readinessProbe: {httpGet: {port: 8080, path: /bad}}}]}
  ignore: ["Unhealthy: Warning about spec.containers{main}"]
  steps: [see: ["main started: true, ready: true", "event Unhealthy: Warning about spec.containers{bad}"]]

http-times-out:
  main:
    run: "nc -ll -p 8080 -e sleep 30 & idle"
    startupProbe: {exec: {command: [sh, -c, "until netstat -ltn | grep -q 8080; do sleep 0.2; done"]}}
    readinessProbe: {httpGet: {port: 8080}, timeoutSeconds: 1}
  steps: [see: event Unhealthy]

https-to-another-host:
  main: {run: idle, readinessProbe: {httpGet: {scheme: HTTPS, host: 10.200.0.1, port: 6443, path: /version}}}
  steps: [see: "Ready: True"]

readiness-tcp:
  main:
    run: "await '[ -e /scratch/go ]'; serve; idle"
    ports: [{name: web, containerPort: 8080}]
    readinessProbe: {tcpSocket: {port: web}}
  steps:
    - see: event Unhealthy
    - do: touch go
    - see: ["Ready: True", "log main: up"]

# On the node's network, the lab's etcd answers at the pod's address.
grpc:
  pod:
    hostNetwork: true
    containers:
      - {name: unknown-service, run: idle, readinessProbe: {grpc: {port: 2379, service: absent}}}
      - {name: closed-port, run: idle, readinessProbe: {grpc: {port: 1}, timeoutSeconds: 1}}
  main: {run: idle, readinessProbe: {grpc: {port: 2379}}}
  steps:
    - see:
        - "main started: true, ready: true"
        - "event Unhealthy: Warning about spec.containers{unknown-service}"
        - "event Unhealthy: Warning about spec.containers{closed-port}"

liveness-exec-restarts:
  pod: {restartPolicy: Always}
  main:
    run: "mkdir /scratch/ran 2>/dev/null && { touch /tmp/sick; idle >/dev/null; }; idle"
    livenessProbe: {exec: {command: [test, "!", -e, /tmp/sick]}, failureThreshold: 1}
  steps: [see: "log main: up"]

liveness-http-restarts:
  pod: {restartPolicy: OnFailure}
  main:
    run: "trap 'exit 1' TERM; mkdir /scratch/ran 2>/dev/null || touch /tmp/well; serve; idle"
    startupProbe: {tcpSocket: {port: 8080}, failureThreshold: 900}
    livenessProbe: {httpGet: {port: 8080, path: /well}, failureThreshold: 2}
  steps: [see: ["main restarts: 1", "Ready: True"]]

liveness-failure-ends-a-never-pod:
  main:
    run: "trap 'exit 3' TERM; touch /tmp/up; idle >/dev/null"
    startupProbe: {exec: {command: [test, -e, /tmp/up]}, failureThreshold: 900}
    livenessProbe: {tcpSocket: {port: 8080}, failureThreshold: 1}
  steps: [see: "phase: Failed"]

liveness-has-its-own-grace-period:
  pod: {restartPolicy: Always, terminationGracePeriodSeconds: 900}
  main:
    run: "mkdir /scratch/ran 2>/dev/null && { trap '' TERM; touch /tmp/sick; idle >/dev/null; }; idle"
    livenessProbe: {exec: {command: [test, "!", -e, /tmp/sick]}, failureThreshold: 1, terminationGracePeriodSeconds: 1}
  steps: [see: "log main: up"]

startup-holds-back-the-other-probes:
  main:
    run: idle
    startupProbe: {exec: {command: [test, -e, /scratch/go]}, failureThreshold: 900}
    livenessProbe: {exec: {command: [test, -e, /scratch/go]}, failureThreshold: 1}
    readinessProbe: {exec: {command: ["true"]}}
  steps:
    - see: [event Unhealthy, "log main: up"]
    - do: touch go
    - see: "Ready: True"

startup-failure-restarts:
  pod: {restartPolicy: Always}
  main:
    run: "mkdir /scratch/ran 2>/dev/null && { echo 1 >/tmp/verdict; idle >/dev/null; }; echo 0 >/tmp/verdict; idle"
    startupProbe:
      exec: {command: [sh, -c, "until [ -s /tmp/verdict ]; do sleep 0.1; done; exit $(cat /tmp/verdict)"]}
      failureThreshold: 2
  steps: [see: "Ready: True"]
