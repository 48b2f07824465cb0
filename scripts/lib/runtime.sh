# shellcheck shell=bash
# containerd, its pod networks, and the registries that it pulls from.

REGISTRY=127.0.0.1:5000
PRIVATE_REGISTRY=127.0.0.1:5001
# The user "lab", with the password "lab-password".
# shellcheck disable=SC2016
PRIVATE_REGISTRY_USERS='lab:$2y$04$labsaltlabsaltlabsaltu.Di3RVsdZjnAgcesGbKb0E1q6qcak3K'

build_layer() {
  local root=$LAB/image/root applet
  mkdir -p "$root"/{bin,etc,tmp}
  chmod 1777 "$root/tmp"
  cp "$(static_busybox)" "$root/bin/busybox"
  chmod 755 "$root" "$root"/{bin,etc,bin/busybox}
  for applet in $("$root/bin/busybox" --list); do [ "$applet" = busybox ] || ln -s busybox "$root/bin/$applet"; done
  printf 'root:x:0:0::/:/bin/sh\napp:x:1000:1000::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >"$root/etc/passwd"
  printf 'root:x:0:\napp:x:1000:\nstaff:x:50:app\nnogroup:x:65534:\n' >"$root/etc/group"
  chmod 644 "$root"/etc/*
  tar -C "$root" -cf "$LAB/image/layer.tar" .
}

# image NAME:TAG [JSON]
image() {
  local folder architecture
  folder=$(mktemp -d "$LAB/image/XXXXXX")
  architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  cp "$LAB/image/layer.tar" "$folder"
  jq -n --arg layer "sha256:$(sha256sum <"$folder/layer.tar" | cut -d' ' -f1)" --arg architecture "$architecture" \
    --arg name "$1" --argjson config "${2:-null}" \
    '{$architecture, os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
      config: ({Env: ["PATH=/bin"], Cmd: ["sh"], Labels: {$name}} + $config)}' >"$folder/config.json"
  echo '[{"Config":"config.json","Layers":["layer.tar"]}]' >"$folder/manifest.json"
  tar -C "$folder" -cf "$folder/image.tar" manifest.json config.json layer.tar
  run skopeo --insecure-policy copy -q --dest-tls-verify=false "docker-archive:$folder/image.tar" "docker://$REGISTRY/$1"
  rm -r "$folder"
}

# start_registry NAME ADDRESS [YAML]: both registries serve the same images.
start_registry() {
  cat >"$LAB/$1.yaml" <<YAML
version: 0.1
log: {level: warn}
storage: {filesystem: {rootdirectory: $LAB/registry}}
http: {addr: "$2"}
${3:-}
YAML
  start "$1" docker-registry serve "$LAB/$1.yaml"
}

# pod_network FOLDER BRIDGE SUBNET...
pod_network() {
  mkdir -p "$1"
  jq -n --arg bridge "$2" '{cniVersion: "1.0.0", name: $bridge, plugins: [
    {type: "bridge", $bridge, isGateway: true, hairpinMode: true,
     ipam: {type: "host-local", ranges: [$ARGS.positional[] | [{subnet: .}]], routes: [{dst: "0.0.0.0/0"}]}},
    {type: "portmap", capabilities: {portMappings: true}}]}' --args "${@:3}" >"$1/10-lab.conflist"
}

start_containerd() {
  pod_network "$LAB/cni" lab0 "$POD_CIDR"
  pod_network "$LAB/cni-dual-stack" lab1 10.203.0.0/24 fd00:10:203::/64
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
TOML
  start containerd env PATH="${LAB_RUNTIME:+$LAB_RUNTIME:}$PATH" containerd --config "$LAB/containerd.toml"
}

start_runtime() {
  echo "$PRIVATE_REGISTRY_USERS" >"$LAB/htpasswd"
  start_registry registry $REGISTRY
  start_registry private-registry $PRIVATE_REGISTRY "auth: {htpasswd: {realm: lab, path: $LAB/htpasswd}}"
  start_containerd
  build_layer
  await registry curl -sf http://$REGISTRY/v2/
  image busybox:1
  image busybox:2 '{"Env": ["PATH=/bin", "VERSION=2"]}'
  image pause:1 '{"Cmd": ["sh", "-c", "trap exit TERM INT; while :; do sleep 86400 & wait; done"]}'
  await private-registry curl -s http://$PRIVATE_REGISTRY/v2/
  await containerd ctr version
}
