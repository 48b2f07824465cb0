# shellcheck shell=bash
# The built-in runtime as the lab's, with no other beside it. containerd.sh has the same functions.

OCI_PODS=/var/lib/kubelet/oci/pods
OCI_RUN=/run/podwright-oci

start_cri() { touch "$LAB/oci"; }
cri_ping() { true; }
cri_containers() { run find $OCI_PODS $OCI_RUN $OCI_RUN/state/crun -mindepth 1 -maxdepth 1 ! -name state ! -name '.*' -printf '%f\n'; }
cri_annotations() { run sh -c "cat $OCI_RUN/*/$1/config.json" | jq .annotations; }

# There is no process to kill. The agent finds the sandbox gone when its container ends.
# It is frozen until the supervisor has recorded that end, or a relist could come in between.
cri_end_sandbox() {
  local bundle supervisor status=0 crun=(run crun --root "$OCI_RUN/state/crun")
  bundle=$(run sh -c "echo $OCI_RUN/*/$1")
  supervisor=$(run ps -o ppid= -p "$("${crun[@]}" state "$1" | jq .pid)")
  signal node STOP
  run rm "${bundle%/*}/ready" && "${crun[@]}" kill "$1" TERM &&
    run timeout 30 tail --pid $((supervisor)) -s 0.05 -f /dev/null || status=$?
  signal node CONT
  return $status
}
