# shellcheck shell=bash
# play.sh SECONDS SEED: the faults of scripts/chaos, in three acts. In the first, only the agent, containers and the
# CSI driver fail, so the checks are at their strictest. In the second, the runtime and the API server go away too. In
# the third, the runtime is killed in the middle of bursts of pods.
set -euo pipefail
# shellcheck source=common.sh
source scripts/faults/common.sh
# shellcheck source=faults.sh
source scripts/faults/faults.sh

seconds=$1 seed=$2

judge() { jq -rn -L scripts/faults --rawfile ledger "$RECORD/ledger" "${@:2}" "include \"judge\"; $1"; }

# Every version of the pods and the Node. A line that an outage cuts short is dropped.
record_versions() {
  while :; do
    api GET "$1?watch=1&resourceVersion=0" --no-buffer --max-time 86400 || true
    echo
    sleep 0.5
  done | jq -cR --unbuffered -L scripts/faults 'include "judge"; fromjson? | version' >"$RECORD/$2"
}

unsettled() {
  api GET $PODS >"$RECORD/pods.json" || return
  # shellcheck disable=SC2016 # jq's variables
  judge 'unsettled($ledger | entries; $pods[0].items; $processes)' \
    --slurpfile pods "$RECORD/pods.json" --arg processes "$(processes)"
}

# with_history PROGRAM
with_history() {
  # The ledger is copied first, since a container writes to it last.
  cp "$RECORD/ledger" "$LAB/run/ledger"
  journals >"$RECORD/journals"
  judge "{ledger: (\$copy | entries), \$pods, \$nodes, journals: [\$journals | rows]} | $1" \
    --rawfile copy "$LAB/run/ledger" --rawfile journals "$RECORD/journals" \
    --slurpfile pods "$RECORD/pod-versions" --slurpfile nodes "$RECORD/node-versions"
}

# act SECONDS LOOP...
act() {
  local end=$((SECONDS + $1)) loop loops=()
  scripts/lab stop node KILL
  for loop in "${@:2}"; do
    (
      RANDOM=$((seed * 64 + $# * 8 + ${#loops[@]}))
      $loop
    ) &
    loops+=($!)
  done
  for loop in "${loops[@]}"; do wait "$loop" || violation "a loop of faults broke"; done
  scripts/lab again node
  eventually unsettled
}

count() { grep -cE "^\S+ ($1)( |\$)" "$RECORD/ledger" || true; }

prepare steady shared "${VOLUME_NAMES[@]}"
record_versions $PODS pod-versions &
record_versions /api/v1/nodes node-versions &
for kind in steady half crasher; do create $kind $kind; done
eventually unsettled
check_holdings_show

say "seed $seed: killing the agent, containers and the CSI driver for $((seconds / 3)) s"
act $((seconds / 3)) kill_agents change_pods change_volumes break_driver
violation "$(with_history 'violations, disturbances')"
violation "$(with_history blind_spots)"

say "$(count kill-agent) kills so far; breaking $LAB_CRI and the API server too for $((seconds / 3)) s"
act $((seconds / 3)) kill_agents change_pods change_volumes break_driver break_services

say "killing $LAB_CRI in bursts of $BURST pods for $((seconds / 3)) s"
RANDOM=$seed end=$((SECONDS + seconds / 3))
break_bursts

api GET $PODS | jq -r '.items[].metadata.labels.id' | while read -r id; do note delete "$id"; done
api DELETE $PODS >/dev/null
eventually leftovers
violation "$(with_history violations)"
violation "$(grep -a panicked "$LAB/log/node.log" || true)"
[ "$(count kill-agent)" -ge $((seconds / 9)) ] || violation "fewer than ten kills a minute: the machine is too slow"

conclude "seed $seed: $(count kill-agent) kills of the agent, $(count kill) of containers, \
$(count kill-driver) of the CSI driver ($(grep -c 'told to fail' "$CSI/ledger" || true) of its calls failed), \
$(count "outage ($LAB_CRI|forker|node)") outages of $LAB_CRI ($(count burst) in a burst), $(count 'outage apiserver') of the API server; \
$(count create) pods, $(count force-delete) deleted by force, $(count start) container starts"
