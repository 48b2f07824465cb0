# Alerts on what podwright has and the kubelet lacks. Load them beside your usual rules for kubelets.
groups:
  - name: podwright-node
    rules:
      - alert: PodwrightPodsRefused
        expr: podwright_pods_refused > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods on {{ $labels.instance }} ask for something that podwright cannot give. Their Unsupported events name the field.
      - alert: PodwrightManifestRejected
        expr: podwright_manifests_rejected > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A static pod's manifest on {{ $labels.instance }} cannot be used. The agent's log names the file.
      - alert: PodwrightPodWorkerPanicked
        expr: increase(podwright_pod_worker_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A pod's worker on {{ $labels.instance }} hit a bug and was replaced. The agent's log names the pod.
      # A kubelet makes its Node NotReady in this case.
      - alert: PodwrightRelistStale
        expr: time() - kubelet_pleg_last_seen_seconds > 300 and ignoring (version) podwright_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: podwright on {{ $labels.instance }} cannot list the container runtime, so it may miss pods that are left over.
      # Pods run on through a restart, so nothing else shows it.
      - alert: PodwrightRestarting
        expr: changes(process_start_time_seconds[30m]) > 3 and ignoring (version) podwright_build_info
        labels: {severity: warning}
        annotations:
          summary: podwright on {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes.

  # Both the node agent and the observer have these metrics.
  - name: podwright-watch
    rules:
      - alert: PodwrightPodWatchDown
        expr: podwright_pod_watch_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: podwright on {{ $labels.instance }} cannot watch its pods, so it sees no new ones.
      - alert: PodwrightPodsUnreadable
        expr: podwright_pods_unreadable > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: podwright on {{ $labels.instance }} cannot decode some of its pods. The log names them.

  - name: podwright-observer
    rules:
      - alert: PodwrightHookFailing
        expr: sum without (outcome) (increase(podwright_hook_runs_total{outcome!="succeeded"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hook {{ $labels.hook }} on {{ $labels.instance }} keeps failing.
      - alert: PodwrightHookQueueOverflowed
        expr: increase(podwright_hook_queue_overflows_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: The hooks of the queue {{ $labels.queue }} on {{ $labels.instance }} fell behind, and got a Synchronization in place of their events.
      - alert: PodwrightMarkerWritesFailing
        expr: increase(podwright_marker_writes_total{result="error"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The observer on {{ $labels.instance }} cannot write the results of probe markers to their pods.
      - alert: PodwrightNodeConfigInvalid
        expr: podwright_node_configs_invalid > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The observer on {{ $labels.instance }} finds a NodeConfig that is not valid.
