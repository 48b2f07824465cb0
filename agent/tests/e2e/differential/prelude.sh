# shellcheck shell=dash
# Comes before every `run` and `exec` script of a scenario. What it prints is the same on any machine.

# Two streams would reach the log in either order.
exec 2>&1
trap 'exit 0' TERM

# await CONDITION
await() { until eval "$1" >/dev/null 2>&1; do sleep 0.2; done; }

idle() {
  echo up
  while :; do sleep 3600 & wait; done
}

# Serves /tmp on port 8080.
serve() { httpd -p 8080 -h /tmp; }

# As the container got it: a shell drops the names that it does not like. CRI-O gives every container a TERM.
environment() { tr '\0' '\n' </proc/1/environ | grep -v -e ^KUBERNETES_ -e ^TERM=xterm | sort; }

# status FIELD...: of this process.
status() { for field; do grep "^$field:" /proc/self/status | xargs; done; }

# files FOLDER...: the mode, owner and content of all that a program finds there.
files() {
  find -L "$@" -name '..*' -prune -o -print | sort | while read -r path; do
    echo "$(stat -L -c '%A %u:%g' "$path") $path$([ -f "$path" ] && printf ' = ' && cat "$path")"
  done
}

# mounted PATH...: whether each is in memory, and writable.
mounted() {
  for path; do
    awk -v path="$path" '$2 == path { found = ($3 == "tmpfs" || $3 == "proc" || $3 == "sysfs" ? $3 : "disk") " " substr($4, 1, 2) }
      END { print path ": " (found ? found : "no mount") }' /proc/mounts
  done
}

# limits SHARES: on cgroup v1 or v2. A weight of v2 stands for a range of shares, hence the argument.
limits() {
  cd /sys/fs/cgroup || return
  if [ -e cpu.max ]; then
    shares="weight $(cat cpu.weight)"
    [ "$shares" != "weight $((1 + ($1 - 2) * 9999 / 262142))" ] || shares=$1
    echo "memory $(cat memory.max), quota $(cat cpu.max), shares $shares"
  else
    echo "memory $(cat memory/memory.limit_in_bytes), quota $(cat cpu/cpu.cfs_quota_us) $(cat cpu/cpu.cfs_period_us), shares $(cat cpu/cpu.shares)" |
      sed 's/9223[0-9]*/max/; s/-1/max/'
  fi
}
