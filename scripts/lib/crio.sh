# shellcheck shell=bash
# CRI-O as the lab's runtime, with the crio, pinns, conmon and crun of $LAB_RUNTIME. containerd.sh has the same functions.

start_cri() {
  local programs handler
  programs=$(realpath "$LAB_RUNTIME")
  hide_cgroup_v2
  # The machine may lack CAP_SYS_RESOURCE. Unlike containerd, CRI-O then still asks for it, and for negative OOM scores.
  cat >"$LAB/crun" <<SH
#!/bin/sh
trim() { sed -i 's/"oomScoreAdj": *-[0-9]*/"oomScoreAdj": 0/; s/"CAP_SYS_RESOURCE",//g' "\$1"; }
for word; do
  case \$previous in --bundle) trim "\$word/config.json" ;; --process) trim "\$word" ;; esac
  previous=\$word
done
exec $programs/crun "\$@"
SH
  chmod +x "$LAB/crun"
  echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$LAB/policy.json"
  printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$REGISTRY" "$PRIVATE_REGISTRY" >"$LAB/registries.conf"
  cat >"$LAB/crio.toml" <<TOML
[crio]
root = "$LAB/crio"
runroot = "/run/containers/storage"
storage_driver = "overlay"
[crio.image]
pause_image = "$REGISTRY/pause:1"
pause_command = ""
signature_policy = "$LAB/policy.json"
[crio.network]
network_dir = "$LAB/cni"
plugin_dirs = ["$(cni_folder)"]
[crio.runtime]
cgroup_manager = "cgroupfs"
pinns_path = "$programs/pinns"
default_runtime = "crun"
TOML
  for handler in crun runc dual-stack; do
    cat >>"$LAB/crio.toml" <<TOML
[crio.runtime.runtimes.$handler]
runtime_path = "$LAB/crun"
runtime_root = "/run/$handler"
monitor_path = "$programs/conmon"
monitor_cgroup = "pod"
TOML
  done
  start crio "$programs/crio" --config "$LAB/crio.toml" --config-dir "" --registries-conf "$LAB/registries.conf"
}

ask_crio() { run curl -sSf --max-time 60 --unix-socket /run/crio/crio.sock "http://crio$1" "${@:2}"; }

cri_ping() { ask_crio /info; }
cri_containers() { find "$LAB/crio/overlay-containers" -mindepth 1 -maxdepth 1 -type d -printf '%f\n'; }
cri_annotations() { ask_crio "/containers/$1" | jq .annotations; }

# There is no process to kill, so this is CRI's StopPodSandbox: gRPC's prefix, and then the ID as field 1.
cri_end_sandbox() {
  printf '\0\0\0\0\x42\x0a\x40%s' "$(ask_crio "/containers/$1" | jq -r .sandbox)" |
    ask_crio /runtime.v1.RuntimeService/StopPodSandbox --http2-prior-knowledge -H 'Content-Type: application/grpc' \
      --data-binary @- -o /dev/null
}
