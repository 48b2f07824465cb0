# A finalizer keeps a deleted pod, so that its last status can be seen.

post-start-exec:
  main:
    run: "await '[ -e /tmp/hook ]'; cat /tmp/hook; idle"
    env: [{name: A, value: one}]
    lifecycle: {postStart: {exec: {command: [sh, -c, "echo $A >/tmp/new; mv /tmp/new /tmp/hook"]}}}
  steps: [see: "log main: up"]

post-start-holds-back-the-next-container:
  main:
    run: idle
    lifecycle: {postStart: {exec: {command: [sh, -c, "sleep 1; echo hook >>/scratch/order"]}}}
  pod: {containers: [{name: next, run: echo next >>/scratch/order; cat /scratch/order}]}
  steps: [see: "next: exited"]

post-start-sleep:
  main: {run: idle, lifecycle: {postStart: {sleep: {seconds: 1}}}}
  steps: [see: "Ready: True"]

post-start-failure-kills:
  main:
    run: "trap 'exit 5' TERM; touch /tmp/up; idle >/dev/null"
    lifecycle: {postStart: {exec: {command: [sh, -c, "until [ -e /tmp/up ]; do sleep 0.1; done; exit 1"]}}}
  steps: [see: "phase: Failed"]

http-hooks:
  pod:
    initContainers:
      - name: server
        restartPolicy: Always
        run: |
          mkdir /tmp/cgi-bin
          printf '#!/bin/sh\necho "$REQUEST_METHOD $REQUEST_URI $HTTP_X_STAGE" >>/scratch/requests; echo\n' >/tmp/cgi-bin/hook
          chmod +x /tmp/cgi-bin/hook; serve; idle
        startupProbe: {tcpSocket: {port: 8080}, failureThreshold: 900}
  main:
    run: idle
    ports: [{name: hooks, containerPort: 8080}]
    lifecycle:
      postStart: {httpGet: {port: 8080, path: /cgi-bin/hook, httpHeaders: [{name: X-Stage, value: start}]}}
      preStop: {httpGet: {port: hooks, path: "cgi-bin/hook?last=1", httpHeaders: [{name: X-Stage, value: stop}]}}
  ignore: [event Unhealthy]
  steps:
    - wait: ["Ready: True", "log main: up"]
    - delete: Pod/subject
    - see: gone
    - show: cat requests

pre-stop-comes-before-the-signal:
  main:
    run: "trap 'echo signal >>/scratch/order; exit' TERM; idle"
    lifecycle: {preStop: {exec: {command: [sh, -c, "sleep 0.5; echo hook >>/scratch/order"]}}}
  steps:
    - wait: "log main: up"
    - delete: Pod/subject
    - see: gone
    - show: cat order

pre-stop-sleep:
  main:
    run: "trap 'date +%s >/scratch/signalled; exit' TERM; idle"
    lifecycle: {preStop: {sleep: {seconds: 3}}}
  steps:
    - wait: "log main: up"
    - do: date +%s >deleted
    - delete: Pod/subject
    - see: gone
    - do: (( $(<signalled) - $(<deleted) >= 3 ))

pre-stop-failure-does-not-stop-the-stop:
  metadata: {finalizers: [example.com/keep]}
  main: {run: idle, lifecycle: {preStop: {exec: {command: ["false"]}}}}
  steps: [wait: "log main: up", delete: Pod/subject, see: "phase: Succeeded"]

pre-stop-that-hangs-is-cut-short:
  metadata: {finalizers: [example.com/keep]}
  pod: {terminationGracePeriodSeconds: 2}
  main: {run: "trap '' TERM; idle", lifecycle: {preStop: {exec: {command: [sleep, "3600"]}}}}
  # The hook dies with its container, which may or may not be reported.
  ignore: [event FailedPreStopHook]
  steps: [wait: "log main: up", delete: Pod/subject, see: "phase: Failed"]

deleted-and-exits-cleanly:
  metadata: {finalizers: [example.com/keep]}
  pod: {restartPolicy: Always}
  main: {run: idle}
  steps: [wait: "log main: up", delete: Pod/subject, see: "phase: Succeeded"]

deleted-and-killed-after-the-grace-period:
  metadata: {finalizers: [example.com/keep]}
  pod: {restartPolicy: Always, terminationGracePeriodSeconds: 2}
  main: {run: "trap '' TERM; idle"}
  steps: [wait: "log main: up", delete: Pod/subject, see: "phase: Failed"]

deleted-by-force:
  pod: {terminationGracePeriodSeconds: 2}
  main: {run: idle}
  steps:
    - wait: "log main: up"
    - do: kubectl delete pod subject --grace-period 0 --force
    - see: [gone, event Killing]

deleted-during-init:
  metadata: {finalizers: [example.com/keep]}
  pod: {initContainers: [{name: first, run: "trap 'exit 1' TERM; idle"}]}
  main: {}
  steps: [wait: "log first: up", delete: Pod/subject, see: "phase: Failed"]

deleted-while-waiting-for-an-image:
  differs: every failed pod has the same reason for not being ready
  metadata: {finalizers: [example.com/keep]}
  main: {image: "127.0.0.1:5000/absent:1", imagePullPolicy: Never}
  steps: [wait: "main: waiting ErrImageNeverPull", delete: Pod/subject, see: "phase: Failed"]

deleted-while-waiting-for-a-volume:
  pod: {volumes: [{name: absent, secret: {secretName: absent}}]}
  main: {volumeMounts: [{name: absent, mountPath: /absent}]}
  steps: [wait: event FailedMount, delete: Pod/subject, see: gone]

deleted-leaves-nothing-behind:
  objects: [{kind: Secret, name: login, stringData: {word: hush}}]
  pod: {volumes: [{name: login, secret: {secretName: login}}]}
  main:
    run: echo kept >/scratch/file; idle
    volumeMounts: [{name: login, mountPath: /word, subPath: word}]
  steps:
    - wait: "log main: up"
    - do: kubectl get pod subject -o jsonpath={.metadata.uid} >uid; test -d /var/lib/kubelet/pods/$(<uid)
    - delete: Pod/subject
    - see: gone
    - until: "! grep $(<uid) /proc/mounts && ! test -e /var/lib/kubelet/pods/$(<uid)"
    - show: cat file

stop-signal-of-the-image:
  images: {app: {StopSignal: SIGUSR1}}
  metadata: {finalizers: [example.com/keep]}
  main: {image: "127.0.0.1:5000/$NAMESPACE/app:1", run: "trap 'exit 10' USR1; idle"}
  steps: [wait: "log main: up", delete: Pod/subject, see: "phase: Failed"]

active-deadline:
  pod: {restartPolicy: Always}
  main: {run: idle}
  steps:
    - wait: "log main: up"
    - patch: {spec: {activeDeadlineSeconds: 1}}
    - see: ["phase: Failed", "main: exited"]

image-changed-in-place:
  images: {next: {Env: [PATH=/bin, VERSION=2]}}
  pod: {restartPolicy: Always, containers: [{name: other, run: idle}]}
  main: {run: "echo version ${VERSION:-1}; idle"}
  steps:
    - wait: "log main: up"
    - patch: {spec: {containers: [{name: main, image: "127.0.0.1:5000/$NAMESPACE/next:1"}]}}
    - see: "log main: version 2"

readiness-gate:
  pod: {readinessGates: [{conditionType: example.com/open}]}
  main: {run: idle}
  steps:
    - see: "ContainersReady: True"
    - patch: {status: {conditions: [{type: example.com/open, status: "True"}]}}
    - see: "Ready: True"
    - patch: {status: {conditions: [{type: example.com/open, status: "False"}]}}
    - see: "Ready: False"

conditions-of-others-are-kept:
  main: {run: "await '[ -e /scratch/go ]'"}
  steps:
    - wait: "Ready: True"
    - patch: {status: {conditions: [{type: example.com/seen, status: "True", reason: Looked}]}}
    - do: touch go
    - see: "phase: Succeeded"

ephemeral-containers:
  pod: {restartPolicy: Always}
  main: {run: "echo of main >/tmp/file; idle"}
  steps:
    - wait: "log main: up"
    - patch: {spec: {ephemeralContainers: [{name: debug, targetContainerName: main, run: cat /proc/1/root/tmp/file; exit 2}]}}
    - wait: "debug: exited"
    - patch: {spec: {ephemeralContainers: [{name: second, run: idle}]}}
    - see: "log second: up"

dead-sandbox-is-replaced:
  alone: true
  pod: {restartPolicy: Always, initContainers: [{name: first, run: echo init >>/scratch/runs}]}
  main: {run: wc -l </scratch/runs; idle}
  ignore: ["first before"]
  steps:
    - wait: "log main: up"
    - do: &kill-the-sandbox |
        id=$(kubectl get pod subject -o jsonpath='{.status.containerStatuses[0].containerID}')
        lab cri end_sandbox "${id#*//}"
    - see: ["main restarts: 1", "Ready: True"]

dead-sandbox-ends-a-never-pod:
  alone: true
  main: {run: "trap 'exit 1' TERM; idle"}
  steps: [wait: "log main: up", do: *kill-the-sandbox, see: "phase: Failed"]

finished-pod-is-final:
  alone: true
  pod: {restartPolicy: OnFailure}
  main: {run: echo ran >>/scratch/runs}
  # A restarted kubelet forgets the address, sooner or later.
  ignore: [pod IP]
  steps:
    # Events arrive in any order, and those not yet sent die with the agent.
    - wait: ["phase: Succeeded", "PodReadyToStartContainers: False", event Pulled, event Created, event Started]
    - do: lab stop node KILL; lab again node
    # Once a later pod has run, the new agent has had its chance to run this one again.
    - apply: {kind: Pod, name: later, spec: {containers: [{}]}}
    - focus: later
    - wait: "phase: Succeeded"
    - focus: subject
    - see: "phase: Succeeded"
    - show: cat runs
