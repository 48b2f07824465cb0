# shellcheck shell=bash
# Runs programs inside a lab. All of it works from outside the lab and from inside.

run() {
  local enter=()
  inside_lab || enter=(nsenter -t "$(<"$LAB/init.pid")" --net --mount --uts --ipc --pid)
  "${enter[@]}" env -C "$PWD" -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY -u http_proxy -u https_proxy -u all_proxy \
    LAB="$LAB" LAB_CGROUP="$CGROUP" LAB_CRI="$CRI" \
    KUBECONFIG="$LAB/admin.kubeconfig" KUBECACHEDIR="$LAB/kubectl-cache" "$@"
}

is_running() { [ -s "$LAB/run/$1.pid" ] && run kill -0 "$(<"$LAB/run/$1.pid")" 2>/dev/null; }
require_known() { [ -e "$LAB/run/$1.cmd" ] || die "the lab has no process named $1"; }

pid() {
  is_running "$1" || die "$1 is not running"
  cat "$LAB/run/$1.pid"
}

start() {
  local name=$1
  shift
  [[ $name =~ ^[[:alnum:]_-]+$ ]] || die "a process name may hold only letters, digits, _ and -"
  ! is_running "$name" || die "$name is already running"
  printf '%s\0' "$@" >"$LAB/run/$name.cmd"
  rm -f "$LAB/run/$name.pid"
  # shellcheck disable=SC2016 # the inner shell expands these
  run setsid -f bash -c 'echo $$ >"$0"; exec "$@"' "$LAB/run/$name.pid" "$@" </dev/null >>"$LAB/log/$name.log" 2>&1
  until [ -s "$LAB/run/$name.pid" ]; do sleep 0.02; done
}

again() {
  require_known "$1"
  local command
  mapfile -d '' command <"$LAB/run/$1.cmd"
  is_running "$1" || start "$1" "${command[@]}"
}

signal() {
  local pid
  pid=$(pid "$1")
  run kill -s "$2" "$pid"
}

stop() {
  require_known "$1"
  # It may end between the look and the signal.
  if is_running "$1"; then run kill -s "${2:-TERM}" "$(<"$LAB/run/$1.pid")" 2>/dev/null || ! is_running "$1"; fi
  local deadline=$((SECONDS + 10))
  while is_running "$1"; do
    [ $SECONDS -lt $deadline ] || run kill -s KILL "$(<"$LAB/run/$1.pid")" || true
    sleep 0.05
  done
  rm -f "$LAB/run/$1.pid"
}

# await NAME CMD...: wait until CMD succeeds, for as long as the process NAME lives.
await() {
  local name=$1 deadline=$((SECONDS + 300))
  shift
  until run "$@" >/dev/null 2>&1; do
    if ! is_running "$name" || [ $SECONDS -ge $deadline ]; then
      tail -n 15 "$LAB/log/$name.log" >&2
      die "$name did not come up; see $LAB/log/$name.log"
    fi
    sleep 0.3
  done
}
