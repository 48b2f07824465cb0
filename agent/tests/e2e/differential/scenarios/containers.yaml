succeeds:
  main: {run: echo done}

fails-with-its-exit-code:
  main: {run: echo failing; exit 42}
  steps: [see: "phase: Failed"]

runs-and-is-ready:
  main: {run: idle}
  steps: [see: ["Ready: True", "log main: up"]]

entrypoint-command-and-args:
  images: {echo: {Entrypoint: [echo, entrypoint], Cmd: [cmd]}}
  main: {image: "127.0.0.1:5000/$NAMESPACE/echo:1"}
  pod:
    containers:
      - {name: args, image: "127.0.0.1:5000/$NAMESPACE/echo:1", args: [args]}
      - {name: command, image: "127.0.0.1:5000/$NAMESPACE/echo:1", command: [echo, command]}
      - {name: both, image: "127.0.0.1:5000/$NAMESPACE/echo:1", command: [echo, command], args: [args]}

working-directory:
  images: {app: {WorkingDir: /etc}}
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1", run: pwd}
  pod: {containers: [{name: own, workingDir: /made/on/demand, run: pwd}]}

command-not-found:
  main: {command: [/no/such/program]}
  steps: [see: "event Failed"]

stdin-and-tty:
  main: {stdin: true, tty: true, run: "[ -t 0 ] && echo terminal; idle"}
  pod: {containers: [{name: closed, run: cat; echo end of input}]}
  steps: [see: ["log main: up", "closed: exited"]]

one-of-two-has-finished:
  main: {run: "await '[ -e /scratch/go ]'"}
  pod: {containers: [{name: early, run: exit 3}]}
  steps:
    - see: ["early: exited", "main: running"]
    - do: touch go
    - see: "phase: Failed"

always-restarts-after-success:
  pod: {restartPolicy: Always}
  main: {run: "mkdir /scratch/ran 2>/dev/null && exit 0; idle"}
  steps: [see: "log main: up"]

on-failure-restarts-until-success:
  pod: {restartPolicy: OnFailure}
  main: {run: "echo >>/scratch/runs; runs=$(wc -l </scratch/runs); echo run $runs; [ $runs = 3 ]"}
  # A busy node may come back only after the back-off has passed.
  ignore: ["main before", "event BackOff"]

on-failure-leaves-success-alone:
  pod: {restartPolicy: OnFailure, containers: [{name: once, run: echo once}]}
  main: {run: idle}
  steps: [see: ["once: exited", "log main: up"]]

crash-loop:
  pod: {restartPolicy: Always}
  main: {run: exit 7}
  ignore: ["main restarts"]
  steps: [see: "main: waiting CrashLoopBackOff"]

restart-has-a-fresh-root-and-the-same-volumes:
  pod: {restartPolicy: Always, volumes: [{name: data, emptyDir: {}}]}
  main:
    run: "[ -e /data/kept ] || { touch /data/kept /tmp/lost; echo first run; exit 1; }; ls /data /tmp; idle"
    volumeMounts: [{name: data, mountPath: /data}]
  steps:
    - see: "log main: up"
    - show: kubectl logs subject --previous

termination-message:
  main: {run: printf 'all\ndone' >/dev/termination-log}

termination-message-at-own-path-as-non-root:
  main:
    run: printf broke >/tmp/why; exit 1
    terminationMessagePath: /tmp/why
    securityContext: {runAsUser: 1000}
  steps: [see: "phase: Failed"]

termination-message-falls-back-to-logs:
  main: {run: echo from the log; exit 1, terminationMessagePolicy: FallbackToLogsOnError}
  pod:
    containers:
      - {name: succeeds, run: echo unused, terminationMessagePolicy: FallbackToLogsOnError}
      - name: has-a-file
        run: echo unused; printf 'from the file' >/dev/termination-log; exit 1
        terminationMessagePolicy: FallbackToLogsOnError
  steps: [see: "phase: Failed"]

termination-message-is-cut:
  main: {run: seq 3000 >/dev/termination-log}
  pod: {containers: [{name: tail, run: seq 200; exit 1, terminationMessagePolicy: FallbackToLogsOnError}]}
  steps:
    - wait: "phase: Failed"
    - show: |
        kubectl get pod subject -o json |
          jq -c '.status.containerStatuses[].state.terminated.message | [length, .[:12], .[-12:]]'

status-details:
  pod:
    volumes: [{name: data, emptyDir: {}}]
  main:
    run: idle
    resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {memory: 64Mi}}
    volumeMounts: [{name: data, mountPath: /data}]
  steps:
    - wait: "Ready: True"
    - field: /status/containerStatuses/0/containerID
    - field: /status/containerStatuses/0/state
    - field: /status/containerStatuses/0/volumeMounts
    - field: /status/containerStatuses/0/allocatedResources
    - field: /status/containerStatuses/0/resources

observed-generation:
  main: {run: idle}
  steps:
    - wait: "Ready: True"
    - field: /status/observedGeneration
    - patch: {spec: {activeDeadlineSeconds: 9000}}
    - field: /status/observedGeneration
    - field: /status/conditions/0/observedGeneration
