# shellcheck shell=bash
# The CSI driver of scripts/chaos, its claims, and the checks on them.
# shellcheck disable=SC2154 # `act` sets end

DRIVER=chaos.lab.test
CSI=$LAB/csi
DRIVER_FAULTS=(
  ''
  '* dawdle 50'
  '* dawdle-after 50'
  '* fail 30'
  '* fail-after 30'
  $'* fail 15\n* fail-after 15\n* dawdle 15\n* dawdle-after 15'
  'NodeStageVolume hang-after'
  'NodePublishVolume hang-after'
  'NodeUnpublishVolume hang'
  'NodeUnstageVolume fail'
)

# install_driver CLAIM...: each claim is bound to a volume of the same name.
install_driver() {
  jq -n --arg driver $DRIVER '{storage: "1Gi"} as $size | {apiVersion: "v1", kind: "List", items: [
    {apiVersion: "storage.k8s.io/v1", kind: "CSIDriver", metadata: {name: $driver},
      spec: {volumeLifecycleModes: ["Persistent", "Ephemeral"]}},
    ($ARGS.positional[] | {apiVersion: "v1", kind: "PersistentVolume", metadata: {name: .},
      spec: {capacity: $size, accessModes: ["ReadWriteOnce"], csi: {$driver, volumeHandle: .}}}),
    ($ARGS.positional[] | {apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: {name: .},
      spec: {volumeName: ., accessModes: ["ReadWriteOnce"], resources: {requests: $size}}})
  ]}' --args "$@" | kubectl create -f - >/dev/null
  scripts/lab start csi "$LAB_PLUGINS/lab-csi-driver" --name $DRIVER --folder "$CSI" --attach --stage --latency 20
  eventually unbound_claims
}

# After a conflict, the controller waits 15 s unless a claim changes.
unbound_claims() {
  kubectl annotate pvc --all --overwrite "look=$SECONDS" -o json |
    jq -r '(.items[]? // .) | select(.status.phase != "Bound") | "the claim \(.metadata.name) is not bound"'
}

break_driver() {
  local choice
  while [ $SECONDS -lt "$end" ]; do
    if [ $((RANDOM % 3)) = 0 ]; then
      note kill-driver
      scripts/lab stop csi KILL
      pause 0 2000
      scripts/lab again csi
    fi
    choice=$((RANDOM % ${#DRIVER_FAULTS[@]}))
    note driver-fault $choice
    echo "${DRIVER_FAULTS[choice]}" >"$CSI/faults"
    pause 1000 6000
  done
  rm -f "$CSI/faults"
}

# What the node and the cluster hold of the driver's volumes, one `KIND WHAT` a line.
volume_holdings() {
  api GET /apis/storage.k8s.io/v1/volumeattachments | jq -r '"attachment " + .items[].spec.source.persistentVolumeName' || return
  api GET /api/v1/nodes/lab-node | jq -r '"use " + .status.volumesInUse[]?' || return
  local staged=/var/lib/kubelet/plugins/kubernetes.io/csi/$DRIVER
  [ ! -d $staged ] || find $staged -mindepth 1 -maxdepth 1 -printf 'staging %p\n'
}

# What containers wrote to the volumes, as `POD NAME`.
journals() { find "$CSI/volumes" -name journal -exec cat {} +; }

protocol_violations() { awk -F'\t' '$1 == "VIOLATION" { print "volume " $2 ": " $3 }' "$CSI/ledger"; }
