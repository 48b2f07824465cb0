# shellcheck shell=bash
# What the scripts that install or package podwright share. REPOSITORY is the checkout.

# shellcheck source=basics.sh
source "$REPOSITORY/scripts/lib/basics.sh"

# podwright_binary [BINARY]: print the path of BINARY, or else of a fresh release build.
podwright_binary() {
  local binary=${1:-} cargo=${CARGO:-cargo}
  if [ -z "$binary" ]; then
    have "$cargo" || die "cargo is not on PATH; run \`cargo build --release\` as yourself, and name target/release/podwright"
    (cd "$REPOSITORY" && "$cargo" build --release --locked -p podwright --target-dir target) >&2 || exit
    binary=$REPOSITORY/target/release/podwright
  fi
  binary=$(realpath -e "$binary") || exit
  [[ $("$binary" --version 2>&1) = "podwright "* ]] || die "$binary is not a podwright that runs on this machine"
  echo "$binary"
}
