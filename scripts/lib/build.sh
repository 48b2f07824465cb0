# shellcheck shell=bash
# Builds the project, and runs a lab that lasts as long as the script. Source it from the repository's root.

# shellcheck source=install.sh
source scripts/lib/install.sh

CARGO=${CARGO:-cargo}

install_build_tools() {
  have "$CARGO" || die "install Rust (https://rustup.rs) and put cargo on root's PATH"
  install_debian cc:build-essential
}

# build TARGET CARGO-ARG...: print the path of the program that cargo builds for TARGET.
build() {
  "$CARGO" "$2" --message-format json-render-diagnostics "${@:3}" |
    jq -r --arg target "$1" 'select(.target.name == $target).executable // empty'
}

# Prints the path of the end-to-end tests. Cargo builds the lab's plugins beside the agent, for their own test's sake.
build_e2e() { build e2e test -p podwright -p podwright-lab-plugins --test e2e --test csi_driver --no-run; }

# Exports the folder with the lab's plugins as LAB_PLUGINS, and builds them unless that is set.
build_lab_plugins() {
  local driver
  if [ -z "${LAB_PLUGINS:-}" ]; then
    driver=$(build lab-csi-driver build -p podwright-lab-plugins --bins)
    LAB_PLUGINS=${driver%/*}
  fi
  LAB_PLUGINS=$(realpath -e "$LAB_PLUGINS")
  export LAB_PLUGINS
}

show_node_log() {
  [ ! -e "$LAB/log/node.log" ] || { say "the end of the node agent's log:"; tail -n 20 "$LAB/log/node.log" >&2; }
}

# temporary_lab NAME: bring up a lab in a new folder, and bring it down however the script ends.
temporary_lab() {
  LAB=$(mktemp -d "/var/tmp/$1-XXXXXX")
  export LAB
  chmod 755 "$LAB"
  trap '[ $? = 0 ] || show_node_log; end_temporary_lab' EXIT
  trap 'exit 130' INT TERM HUP
  scripts/lab up
}

end_temporary_lab() {
  trap - EXIT
  scripts/lab down
  [ ! -d "$LAB" ] || rmdir "$LAB"
}
