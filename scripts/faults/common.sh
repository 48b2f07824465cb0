# shellcheck shell=bash
# What both modes of scripts/chaos need. It runs inside the lab, from the repository's root.

# shellcheck source=volumes.sh
source scripts/faults/volumes.sh

RECORD=$LAB/record
PODS=/api/v1/namespaces/default/pods
# The longest wait for the node to catch up, in seconds.
PATIENCE=${PATIENCE:-240}

say() { echo "chaos: $*" >&2; }

# api METHOD PATH [CURL-ARG...]: kubectl would cost more than the pods do.
api() {
  curl -sf --max-time 20 --cacert "$LAB/pki/ca.crt" --cert "$LAB/pki/admin.crt" --key "$LAB/pki/admin.key" \
    -H 'Content-Type: application/json' -X "$1" "https://127.0.0.1:6443$2" "${@:3}"
}

# prepare CLAIM...
prepare() {
  mkdir "$RECORD"
  touch "$RECORD/ledger"
  kubectl create configmap script --from-file scripts/faults/container.sh >/dev/null
  install_driver "$@"
}

# manifest KIND NUMBER NAME
manifest() {
  jq -cn --arg kind "$1" --arg id "$1-$2" --arg name "$3" --arg record "$RECORD" --arg driver $DRIVER \
    -f scripts/faults/pod.jq
}

# eventually CHECK...: wait until CHECK has nothing to say. If it goes on, that is a violation.
eventually() {
  local deadline=$((SECONDS + PATIENCE)) complaints
  while complaints=$("$@" || echo "the check failed: $*") && [ -n "$complaints" ]; do
    if [ $SECONDS -ge $deadline ]; then
      violation "$complaints"
      return
    fi
    sleep 2
  done
}

violation() { [ -z "$1" ] || tee -a "$RECORD/violations" <<<"$1" | sed 's/^/chaos: VIOLATION: /' >&2; }

# conclude SUMMARY
conclude() {
  violation "$(protocol_violations)"
  cp "$CSI/ledger" "$RECORD/csi-ledger"
  touch "$RECORD/violations"
  say "$1; $(sort -u "$RECORD/violations" | wc -l) violations"
  [ ! -s "$RECORD/violations" ]
}

# The processes of containers, as `PID POD NAME`.
processes() { { pgrep -af '^sh /script/container.sh ' || true; } | cut -d' ' -f1,4,5; }

# All that pods hold on the node, one `KIND WHAT` a line.
holdings() {
  api GET $PODS | jq -r '"object " + .items[].metadata.name' || return
  scripts/lab cri containers | sed 's/^/container /' || return
  processes | sed 's/^/process /'
  awk '$2 ~ "^/var/lib/kubelet/" { print "mount", $2 }' /proc/mounts
  # A cgroup may go while it is listed.
  { find /sys/fs/cgroup{,/*}"$LAB_CGROUP" -mindepth 1 -type d -name 'pod*' -prune -printf 'cgroup %p\n' || true; } 2>/dev/null
  find /var/lib/kubelet/pods /var/log/pods -mindepth 1 -maxdepth 1 -printf 'folder %p\n'
  find /var/log/containers -mindepth 1 -printf 'link %p\n'
  volume_holdings
  [ "$LAB_CRI" = oci ] || return 0
  awk '$2 ~ "^/run/(podwright-oci|netns)/" { print "pin", $2 }' /proc/mounts
  find /var/lib/cni/networks -name '10.*' -printf 'address %f\n'
  ip -o link show master lab0 | awk '{ print "interface", $2 }'
  { pgrep -x podwright-sup || true; } | sed 's/^/supervisor /'
}

# While pods run, the search for leftovers must find some of every kind, or it proves nothing later.
check_holdings_show() {
  local kind found own=()
  [ "$LAB_CRI" != oci ] || own=(pin address interface supervisor)
  found=$(holdings)
  for kind in object container process mount cgroup folder link attachment use staging "${own[@]}"; do
    grep -q "^$kind " <<<"$found" || violation "the search for leftovers is blind to each $kind"
  done
}

leftovers() { holdings | sed 's/^/left behind: /'; }
