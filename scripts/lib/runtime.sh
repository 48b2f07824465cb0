# shellcheck shell=bash
# The container runtime, its pod networks, and the registries that it pulls from.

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

# Sets CRI to the name of the runtime's process, and loads the functions of lib/$CRI.sh. Only `up` has the choice.
load_runtime() {
  if [[ ($1 = up && ${LAB_RUNTIME:-} = oci) || ($1 != up && -e $LAB/oci) ]]; then
    CRI=oci
  elif [ "$1" = up ]; then
    [ -z "${LAB_RUNTIME:-}" ] || [ -x "$LAB_RUNTIME/containerd" ] || [ -x "$LAB_RUNTIME/crio" ] ||
      die "LAB_RUNTIME must be oci, or a folder with containerd or crio in it"
    if [[ -n ${LAB_RUNTIME:-} && -x $LAB_RUNTIME/crio ]]; then CRI=crio; else CRI=containerd; fi
  elif [ -e "$LAB/crio.toml" ]; then CRI=crio; else CRI=containerd; fi
  # shellcheck source=containerd.sh
  source "$SCRIPTS/lib/$CRI.sh"
}

start_runtime() {
  echo "$PRIVATE_REGISTRY_USERS" >"$LAB/htpasswd"
  start_registry registry $REGISTRY
  start_registry private-registry $PRIVATE_REGISTRY "auth: {htpasswd: {realm: lab, path: $LAB/htpasswd}}"
  pod_network "$LAB/cni" lab0 "$POD_CIDR"
  pod_network "$LAB/cni-dual-stack" lab1 10.203.0.0/24 fd00:10:203::/64
  start_cri
  build_layer
  await registry curl -sf http://$REGISTRY/v2/
  image busybox:1
  image busybox:2 '{"Env": ["PATH=/bin", "VERSION=2"]}'
  image pause:1 '{"Cmd": ["sh", "-c", "trap exit TERM INT; while :; do sleep 86400 & wait; done"]}'
  await private-registry curl -s http://$PRIVATE_REGISTRY/v2/
  await "$CRI" "$SCRIPTS/lab" cri ping
}
