# shellcheck shell=bash
# What every script needs.

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }
have() { type -P "$1" >/dev/null; }

# usage STATUS: print the comment at the top of the script, and exit.
usage() {
  sed -n '2,/^set /s/^# \?//p' "$0"
  exit "$1"
}
