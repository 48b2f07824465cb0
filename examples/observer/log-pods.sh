#!/usr/bin/env bash
# Logs each pod that comes to this node, or leaves it.
set -euo pipefail

if [ "${1:-}" = --config ]; then
  cat <<YAML
configVersion: v1
kubernetes:
  - name: pods
    kind: Pod
    executeHookOnEvent: [Added, Deleted]
    executeHookOnSynchronization: false
YAML
else
  # A queue that overflows gives a Synchronization all the same.
  jq -r '.[] | select(.type == "Event")
    | "\(.watchEvent) \(.object.metadata.namespace)/\(.object.metadata.name)"' "$BINDING_CONTEXT_PATH"
fi
