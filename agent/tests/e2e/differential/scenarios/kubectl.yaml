logs-with-options:
  main: {run: "seq 5; printf unfinished"}
  steps:
    - wait: "phase: Succeeded"
    - show: kubectl logs subject --tail 2
    - show: kubectl logs subject --limit-bytes 3
    - show: kubectl logs subject --timestamps --tail 1
    - show: kubectl logs subject --since-time 2999-01-01T00:00:00Z
    - show: kubectl logs subject --follow --since 1h
    - show: kubectl logs subject --previous

logs-keep-long-and-binary-lines:
  # It ends only once its output is in the log, since containerd before 1.6.22 may drop a backlog.
  main:
    run: head -c 100000 /dev/zero | tr '\0' x; printf '\n\377\376\r\n\n'; await '[ -e /scratch/go ]'
  pod: {containers: [{name: errors, command: [sh, -c, echo to stderr >&2]}]}
  steps:
    - until: test "$(kubectl logs subject -c main | wc -l)" = 3
    - do: touch go
    - wait: "phase: Succeeded"
    - show: kubectl logs subject -c main | cksum
    - show: kubectl logs subject -c errors

logs-before-the-start:
  main: {image: "127.0.0.1:5000/absent:1", imagePullPolicy: Never}
  steps:
    - wait: "main: waiting ErrImageNeverPull"
    - show: kubectl logs subject

exec-and-copy:
  main: {run: idle, env: [{name: A, value: one}], securityContext: {runAsUser: 1000}}
  steps:
    - wait: "log main: up"
    - exec: id; echo $A; exit 3
    - show: echo piped | kubectl exec -i subject -- cat
    - show: echo copied >sent; kubectl cp sent subject:/tmp/file; kubectl exec subject -- cat /tmp/file

attach:
  # Not `run`: the prelude closes stderr, and containerd ends an attach when any stream closes.
  main: {stdin: true, command: [sh, -c, "echo up; read -r line; echo got $line"]}
  steps:
    - wait: "log main: up"
    - do: mkfifo input; exec 3<>input; echo hello >&3; kubectl attach -i subject <&3
    - see: "phase: Succeeded"
