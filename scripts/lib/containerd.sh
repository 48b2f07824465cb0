# shellcheck shell=bash
# containerd as the lab's runtime. crio.sh has the same functions.

start_cri() {
  cat >"$LAB/containerd.toml" <<TOML
version = 2
root = "$LAB/containerd"
state = "/run/containerd"
[plugins."io.containerd.internal.v1.opt"]
  path = "$LAB/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$REGISTRY/pause:1"
  restrict_oom_score_adj = true  # without CAP_SYS_RESOURCE, runc fails on a negative oom_score_adj
  disable_apparmor = true
  cni = { bin_dir = "$(cni_folder)", conf_dir = "$LAB/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.dual-stack]
  runtime_type = "io.containerd.runc.v2"
  cni_conf_dir = "$LAB/cni-dual-stack"
${LAB_CONTAINERD_TOML:-}
TOML
  start containerd env PATH="${LAB_RUNTIME:+$LAB_RUNTIME:}$PATH" containerd --config "$LAB/containerd.toml"
}

cri_ping() { run ctr version; }
cri_containers() { run ctr -n k8s.io containers list -q; }

cri_annotations() {
  run ctr -n k8s.io containers info "$1" |
    jq '.Extensions["io.cri-containerd.container.metadata"].value | @base64d | fromjson | .Metadata.Config.annotations'
}

cri_end_sandbox() {
  local sandbox
  sandbox=$(run ctr -n k8s.io containers info "$1" | jq -r '.Spec.annotations["io.kubernetes.cri.sandbox-id"]')
  run ctr -n k8s.io tasks kill -s KILL "$sandbox"
}
