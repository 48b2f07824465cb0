# shellcheck shell=bash
# The loops that scripts/chaos runs side by side, each until $SECONDS reaches $end.
# shellcheck disable=SC2154 # `act` sets end

KINDS=(web web layered layered job job retried failing)
NAMES=6
VOLUME_KINDS=(stateful stateful stateful sharing sharing inline)
VOLUME_NAMES=(db-0 db-1 db-2 db-3)
BURST=24
OUTAGES=("$LAB_CRI/KILL" apiserver/STOP "$LAB_CRI/STOP" apiserver/KILL "$LAB_CRI/TERM")
# The built-in runtime has no daemon. What it has is the process that forks its supervisors.
[ "$LAB_CRI" != oci ] || OUTAGES=(forker/KILL apiserver/STOP forker/KILL apiserver/KILL)

# note VERB [POD [NAME]]: in the containers' own ledger, so that all has one order.
note() {
  local uptime
  read -r uptime _ </proc/uptime
  echo "$uptime $*" >>"$RECORD/ledger"
}

# pause LEAST MOST: in milliseconds, and no longer than the act lasts.
pause() {
  local millis=$(($1 + RANDOM * ($2 - $1) / 32768)) left=$(((end - SECONDS) * 1000)) time
  [ $millis -le $left ] || millis=$((left > 0 ? left : 0))
  printf -v time %d.%03d $((millis / 1000)) $((millis % 1000))
  sleep "$time"
}

# Some lives end during the agent's start, and some last long enough for a pod's.
kill_agents() {
  local command agent status lives=(400 2500 2500 6000 6000 12000)
  mapfile -d '' command <"$LAB/run/node.cmd"
  while [ $SECONDS -lt "$end" ]; do
    "${command[@]}" </dev/null >>"$LAB/log/node.log" 2>&1 &
    agent=$!
    pause 0 "${lives[RANDOM % ${#lives[@]}]}"
    { kill -KILL $agent || true; wait $agent && status=0 || status=$?; } 2>/dev/null
    if [ $status = 137 ]; then note kill-agent; else violation "the agent ended by itself, with status $status"; fi
    [ $((RANDOM % 4)) != 0 ] || pause 0 2000
  done
}

is_back() {
  case $1 in
    apiserver) api GET /readyz ;;
    *) scripts/lab cri ping ;;
  esac >/dev/null 2>&1
}

# In turn, so that even a short run has several kinds.
break_services() {
  local turn=$RANDOM name signal
  while [ $SECONDS -lt "$end" ]; do
    IFS=/ read -r name signal <<<"${OUTAGES[turn++ % ${#OUTAGES[@]}]}"
    note outage "$name" "$signal"
    if [ "$name" = forker ]; then
      kill_forker
    elif [ "$signal" = STOP ]; then
      scripts/lab signal "$name" STOP
      pause 2000 15000
      scripts/lab signal "$name" CONT
    else
      scripts/lab stop "$name" "$signal"
      pause 0 5000
      scripts/lab again "$name"
    fi
    eventually await_service "$name"
    pause 5000 20000
  done
}

# It leads a group but no session. A new supervisor has the same name at first, and leads neither and then both, so
# all is read at one instant.
kill_forker() {
  local pid
  for pid in $(ps -C podwright-fork -o pid=,pgid=,sid= | awk '$1 == $2 && $1 != $3 { print $1 }'); do
    kill -KILL "$pid" 2>/dev/null || true
  done
}

await_service() { is_back "$1" || echo "$1 did not come back"; }

# create KIND NAME
create() {
  local number
  number=$(grep -c ' create ' "$RECORD/ledger" || true)
  note create "$1-$number"
  manifest "$1" "$number" "$2" | api POST "$PODS" -d @- >/dev/null
}

# delete ID UID NAME GRACE
delete() {
  if [ "$4" = 0 ]; then note force-delete "$1"; else note delete "$1"; fi
  api DELETE "$PODS/$3" -d "{\"gracePeriodSeconds\": $4, \"preconditions\": {\"uid\": \"$2\"}}" >/dev/null
}

# Only a container that has announced itself, and none of the pods that must never notice anything.
kill_container() {
  local victims pid pod name
  mapfile -t victims < <(processes | grep -E ' (web|layered|stateful|sharing|inline)-[0-9]+ (app|side)$' | sort -k2)
  [ ${#victims[@]} != 0 ] || return 0
  read -r pid pod name <<<"${victims[$1 % ${#victims[@]}]}"
  [[ $(grep " $pod $name\$" "$RECORD/ledger" | tail -n 1) == *" start "* ]] || return 0
  # A shell's child looks like the shell until it has become `sleep`.
  grep -qs '^NSpid:.*\s1$' "/proc/$pid/status" || return 0
  note kill "$pod" "$name"
  kill -KILL "$pid" 2>/dev/null || true
}

identify() { api GET "$PODS/$1" | jq -r '.metadata | .labels.id + " " + .uid'; }

# A request may fail, or take effect unseen, so each step starts from what the API server has.
change_pods() {
  local name kind choice id uid
  while [ $SECONDS -lt "$end" ]; do
    name=pod-$((RANDOM % NAMES)) kind=${KINDS[RANDOM % ${#KINDS[@]}]} choice=$RANDOM
    if ! read -r id uid < <(identify $name); then
      create "$kind" $name || true
    else
      case $((choice % 4)) in
        0) delete "$id" "$uid" $name 20 || true ;;
        1) { delete "$id" "$uid" $name 0 && create "$kind" $name; } || true ;;
        *) kill_container $((choice / 4)) ;;
      esac
    fi
    pause 500 4000
  done
}

# Quicker than change_pods, so that most kills and faults meet a volume that is on its way up or down.
change_volumes() {
  local name kind id uid
  while [ $SECONDS -lt "$end" ]; do
    name=${VOLUME_NAMES[RANDOM % ${#VOLUME_NAMES[@]}]} kind=${VOLUME_KINDS[RANDOM % ${#VOLUME_KINDS[@]}]}
    if ! read -r id uid < <(identify "$name"); then
      create "$kind" "$name" || true
    else
      case $((RANDOM % 3)) in
        0) delete "$id" "$uid" "$name" 20 || true ;;
        1) delete "$id" "$uid" "$name" 0 || true ;;
        2) { delete "$id" "$uid" "$name" 0 && create "$kind" "$name"; } || true ;;
      esac
    fi
    pause 100 1200
  done
}

# The runtime dies while pods start. Each of them must still run, once, and then go.
break_bursts() {
  local index requests before victim=${LAB_CRI/oci/node}
  while :; do
    requests=() before=$(count create)
    for ((index = 0; index < BURST; index++)); do
      note create "once-$((before + index))"
      manifest once $((before + index)) "burst-$index" >"$LAB/run/burst-$index.json"
    done
    before=$(count 'start once-\S+')
    for ((index = 0; index < BURST; index++)); do
      api POST "$PODS" -d "@$LAB/run/burst-$index.json" >/dev/null &
      requests+=($!)
    done
    await_starts $((before + RANDOM % (BURST / 2)))
    kill -KILL "$(<"$LAB/run/$victim.pid")"
    [ "$victim" != node ] || kill_forker
    note outage "$victim" KILL
    note burst
    wait "${requests[@]}" || violation "a pod of a burst was not created"
    scripts/lab stop "$victim" KILL
    pause 0 3000
    scripts/lab again "$victim"
    eventually unsettled
    api GET "$PODS?labelSelector=kind=once" | jq -r '.items[].metadata.labels.id' | while read -r id; do note delete "$id"; done
    api DELETE "$PODS?labelSelector=kind=once" >/dev/null
    eventually unsettled
    [ $SECONDS -lt "$end" ] || return 0
  done
}

# await_starts COUNT: by the ledger, so that the kill lands among starts on a machine of any speed.
await_starts() {
  local deadline=$((SECONDS + PATIENCE))
  while [ "$(count 'start once-\S+')" -le "$1" ] && [ $SECONDS -lt $deadline ]; do sleep 0.02; done
}
