#!/usr/bin/env bash
# Keeps a Prometheus file_sd list of this node's running pods that have the label metrics-port.
# Each run writes the whole list from a snapshot, so it does not matter which event caused it.
set -euo pipefail

if [[ ${1:-} == --config ]]; then
  cat <<'EOF'
configVersion: v1
kubernetes:
- name: targets
  kind: Pod
  queue: targets
  labelSelector:
    matchExpressions:
    - {key: metrics-port, operator: Exists}
  fieldSelector:
    matchExpressions:
    - {field: status.phase, operator: Equals, value: Running}
  jqFilter: |
    (.status.podIP | if contains(":") then "[\(.)]" else . end) as $host | {
      targets: ["\($host):\(.metadata.labels["metrics-port"])"],
      labels: {namespace: .metadata.namespace, pod: .metadata.name}
    }
  keepFullObjectsInMemory: false
  includeSnapshotsFrom: [targets]
EOF
  exit
fi

file=${TARGETS_FILE:-/tmp/targets.json}
jq '.[-1].snapshots.targets | map(.filterResult)' "$BINDING_CONTEXT_PATH" >"$file.new"
mv "$file.new" "$file"
echo "$file has $(jq length "$file") targets"
