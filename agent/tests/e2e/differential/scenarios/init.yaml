run-in-order:
  pod:
    initContainers:
      - {name: zeta, run: echo zeta >>/scratch/order}
      - {name: alpha, run: echo alpha >>/scratch/order}
  main: {run: cat /scratch/order}

hold-back-the-rest:
  pod:
    restartPolicy: Always
    initContainers: [{name: first, run: "await '[ -e /scratch/go ]'"}, {name: second}]
  main: {run: idle}
  steps:
    - see: "first: running"
    - do: touch go
    - see: "log main: up"

failure-fails-the-pod:
  pod: {initContainers: [{name: first}, {name: second, run: exit 4}, {name: third}]}
  main: {}
  steps: [see: "phase: Failed"]

failure-is-retried:
  pod:
    restartPolicy: OnFailure
    initContainers: [{name: first, run: "! mkdir /scratch/ran 2>/dev/null"}]
  main: {run: idle}
  ignore: ["first before"]
  steps: [see: "log main: up"]

crash-loop:
  pod: {restartPolicy: Always, initContainers: [{name: first, run: exit 1}]}
  main: {}
  ignore: ["first restarts"]
  steps: [see: "first: waiting CrashLoopBackOff"]

not-run-again-when-main-restarts:
  pod: {restartPolicy: Always, initContainers: [{name: first, run: echo init >>/scratch/runs}]}
  main: {run: "mkdir /scratch/ran 2>/dev/null && exit 1; cat /scratch/runs; idle"}
  steps: [see: "log main: up"]

sidecar-lets-the-pod-finish:
  pod:
    initContainers: [{name: side, restartPolicy: Always, run: "touch /scratch/side; idle >/dev/null"}]
  main: {run: "await '[ -e /scratch/side ]'"}

sidecar-exit-code-does-not-count:
  pod:
    initContainers: [{name: side, restartPolicy: Always, run: "trap 'exit 9' TERM; touch /scratch/side; idle >/dev/null"}]
  main: {run: "await '[ -e /scratch/side ]'"}

sidecar-startup-probe-holds-back-the-rest:
  pod:
    initContainers:
      - name: side
        restartPolicy: Always
        run: idle
        startupProbe: {exec: {command: [test, -e, /scratch/go]}, failureThreshold: 900}
      - {name: next}
  main: {run: idle}
  steps:
    - see: ["event Unhealthy", "log side: up"]
    - do: touch go
    - see: "log main: up"

sidecar-restarts-in-a-never-pod:
  pod:
    initContainers:
      - name: side
        restartPolicy: Always
        run: "mkdir /scratch/ran 2>/dev/null && { await '[ -e /scratch/go ]'; exit 1; }; idle"
  main: {run: idle}
  steps:
    - wait: "log main: up"
    - do: touch go
    - see: "log side: up"

sidecar-counts-for-readiness:
  pod:
    initContainers:
      - {name: side, restartPolicy: Always, run: idle, readinessProbe: {exec: {command: [test, -e, /scratch/go]}}}
  main: {run: idle}
  steps:
    - see: ["event Unhealthy", "log main: up"]
    - do: touch go
    - see: "Ready: True"

sidecar-stops-when-a-later-init-fails:
  pod:
    initContainers:
      - {name: side, restartPolicy: Always, run: "touch /scratch/side; idle >/dev/null"}
      - {name: next, run: "await '[ -e /scratch/side ]'; exit 1"}
  main: {}
  steps: [see: "phase: Failed"]

# Each takes longer to stop than the next, so that signalling all at once would reverse the order.
sidecars-stop-last-and-in-reverse:
  pod:
    terminationGracePeriodSeconds: 100
    initContainers:
      - {name: first, restartPolicy: Always, run: "trap 'echo first >>/scratch/order; exit' TERM; idle"}
      - {name: second, restartPolicy: Always, run: "trap 'sleep 0.5; echo second >>/scratch/order; exit' TERM; idle"}
  main: {run: "trap 'sleep 1; echo main >>/scratch/order; exit' TERM; idle"}
  steps:
    - wait: ["log first: up", "log second: up", "log main: up"]
    - delete: Pod/subject
    - see: gone
    - show: cat order

job-with-a-sidecar-completes:
  objects:
    - kind: Job
      name: work
      spec:
        template:
          spec:
            initContainers: [{name: side, restartPolicy: Always, run: "touch /scratch/side; idle"}]
            containers: [{run: "await '[ -e /scratch/side ]'; echo worked"}]
  steps:
    - do: kubectl wait --for condition=Complete job/work --timeout 110s
    - show: kubectl logs job/work -c main
