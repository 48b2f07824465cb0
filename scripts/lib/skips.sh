# shellcheck shell=bash
# libtest cannot skip a test that has begun, so the differential scenarios with `requires` are judged first.

# find_skips BINARY [LIBTEST-ARG...]: sets `skips` to the arguments that leave out the tests of those that
# cannot run here, and has libtest show them as ignored.
find_skips() {
  local name requirement test status wanted
  # With SCENARIOS, one test plays all that it names.
  skips=(--skip differential::requiring::)
  [ -z "${SCENARIOS:-}" ] || return 0
  skips=()
  wanted=$("$@" --ignored --list)
  while read -r name requirement; do
    test=differential::requiring::${name//-/_}
    grep -qxF "$test: test" <<<"$wanted" || continue
    status=0
    scripts/lab run sh -c "$requirement" </dev/null || status=$?
    # Any other failure is a slip, which the test reports.
    [ "$status" = 1 ] || continue
    skips+=(--skip "$test")
    "$1" --exact "$test" | grep '^test differential'
    echo "$name requires \`$requirement\`" | tee -a "${LAB:-/var/tmp/lab}/log/skipped"
  done < <(awk -F: '/^[a-z]/ { name = $1 } sub(/^  requires: /, "") { gsub(/^"|"$/, ""); print name, $0 }' \
    agent/tests/e2e/differential/scenarios/*.yaml)
}
