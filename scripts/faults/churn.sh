# shellcheck shell=bash
# churn.sh COUNT: that many pods come and go under one agent, which must end as it was after the first few.
set -euo pipefail
# shellcheck source=common.sh
source scripts/faults/common.sh

count=$1
BATCH=20
# An allocator keeps some of what it is given back. 2,000 pods that each leak 1 kB go past this.
SPARE_KB=1536
agent=$(scripts/lab pid node)

memory() { awk '/^RssAnon:/ { print $2 }' "/proc/$agent/status"; }
descriptors() { find "/proc/$agent/fd" -mindepth 1 | wc -l; }
mounts() { wc -l </proc/mounts; }
reading() { echo "$(memory) kB of anonymous memory, $(descriptors) descriptors, $(mounts) mounts"; }

not_started() {
  api GET $PODS | jq -r '.items[] | select(.status.phase == "Pending") | .metadata.name + " has not started"'
}

# come FIRST COUNT: one pod in four ends by itself, and one in four has a CSI volume.
come() {
  local number pod
  for ((number = $1; number < $1 + $2; number++)); do
    pod=$web
    [ $((number % 4)) != 0 ] || pod=$failing
    [ $((number % 4)) != 1 ] || pod=$sharing
    api POST $PODS -d "${pod//NUMBER/$number}" >/dev/null
  done
  eventually not_started
}

# go GRACE
go() {
  api DELETE "$PODS?gracePeriodSeconds=$1" --max-time "$PATIENCE" >/dev/null
  eventually leftovers
}

growth() {
  [ "$(memory)" -le $((first_memory + SPARE_KB)) ] || echo "memory grew from $first_memory to $(memory) kB"
  [ "$(descriptors)" -le "$first_descriptors" ] || echo "descriptors grew from $first_descriptors to $(descriptors)"
  [ "$(mounts)" -le "$first_mounts" ] || echo "mounts grew from $first_mounts to $(mounts)"
}

prepare shared
web=$(manifest web NUMBER pod-NUMBER) failing=$(manifest failing NUMBER pod-NUMBER)
sharing=$(manifest sharing NUMBER pod-NUMBER)
come 0 $BATCH
check_holdings_show
go 20
first_memory=$(memory) first_descriptors=$(descriptors) first_mounts=$(mounts) first=$(reading)

for ((gone = 0; gone < count; gone += BATCH)); do
  [ ! -s "$RECORD/violations" ] || break
  come $((BATCH + gone)) $((count - gone < BATCH ? count - gone : BATCH))
  go $((gone / BATCH % 2 * 20))
  echo "$((gone + BATCH)) pods: $(reading)" >>"$RECORD/readings"
  [ $(((gone + BATCH) % 200)) != 0 ] || say "$(tail -n 1 "$RECORD/readings")"
done
eventually growth
conclude "before, $first; after $((gone < count ? gone : count)) pods, $(reading)"
