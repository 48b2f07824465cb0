#!/usr/bin/env bash
# Logs this node's pods at the start, and then each change of phase.
set -euo pipefail

if [[ ${1:-} == --config ]]; then
  cat <<'EOF'
configVersion: v1
kubernetes:
- name: phases
  kind: Pod
  jqFilter: '{pod: "\(.metadata.namespace)/\(.metadata.name)", phase: .status.phase}'
  keepFullObjectsInMemory: false
EOF
  exit
fi

jq -r '.[] |
  if .type == "Synchronization" then .objects[].filterResult | "\(.pod) is \(.phase)"
  elif .watchEvent == "Deleted" then "\(.filterResult.pod) is gone"
  else .filterResult | "\(.pod) is \(.phase)"
  end' "$BINDING_CONTEXT_PATH"
