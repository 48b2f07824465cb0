# For `promtool test rules`. Each alert must fire for the instance `bad`, and for no other.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'podwright_build_info{instance="bad", version="1"}', values: 1x30}
      - {series: 'podwright_build_info{instance="good", version="1"}', values: 1x30}

      # `good` has each trouble for less long than its alert allows.
      - {series: 'podwright_pods_refused{instance="bad"}', values: 1x30}
      - {series: 'podwright_pods_refused{instance="good"}', values: 0x26 1x3}
      - {series: 'podwright_manifests_rejected{instance="bad"}', values: 1x30}
      - {series: 'podwright_manifests_rejected{instance="good"}', values: 0x26 1x3}
      - {series: 'podwright_pod_watch_up{instance="bad"}', values: 0x30}
      - {series: 'podwright_pod_watch_up{instance="good"}', values: 1x26 0x3}
      - {series: 'podwright_pods_unreadable{instance="bad"}', values: 2x30}
      - {series: 'podwright_pods_unreadable{instance="good"}', values: 0x26 1x3}
      - {series: 'podwright_node_configs_invalid{instance="bad"}', values: 1x30}
      - {series: 'podwright_node_configs_invalid{instance="good"}', values: 0x26 1x3}
      - {series: 'podwright_hook_runs_total{instance="bad", hook="a", outcome="timed_out"}', values: 0+1x30}
      - {series: 'podwright_hook_runs_total{instance="good", hook="a", outcome="failed"}', values: 0x22 1x7}
      - {series: 'podwright_hook_runs_total{instance="good", hook="a", outcome="succeeded"}', values: 0+1x30}
      - {series: 'podwright_marker_writes_total{instance="bad", result="error"}', values: 0+1x30}
      - {series: 'podwright_marker_writes_total{instance="good", result="error"}', values: 0x22 1x7}
      - {series: 'podwright_marker_writes_total{instance="good", result="conflict"}', values: 0+1x30}

      # `good` had these long ago.
      - {series: 'podwright_pod_worker_panics_total{instance="bad"}', values: 0x28 1 1}
      - {series: 'podwright_pod_worker_panics_total{instance="good"}', values: 0 1x29}
      - {series: 'podwright_hook_queue_overflows_total{instance="bad", queue="main"}', values: 0x28 1 1}
      - {series: 'podwright_hook_queue_overflows_total{instance="good", queue="main"}', values: 0 1x29}

      # A kubelet has these metrics too, and is not ours to alert on.
      - {series: 'kubelet_pleg_last_seen_seconds{instance="bad"}', values: 60x30}
      - {series: 'kubelet_pleg_last_seen_seconds{instance="good"}', values: 0+60x30}
      - {series: 'kubelet_pleg_last_seen_seconds{instance="kubelet"}', values: 60x30}
      - {series: 'process_start_time_seconds{instance="bad"}', values: 0x26 1 2 3 4}
      - {series: 'process_start_time_seconds{instance="good"}', values: 0x28 1 2}
      - {series: 'process_start_time_seconds{instance="kubelet"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PodwrightPodsRefused", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightManifestRejected", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightPodWorkerPanicked", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightRelistStale", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightRestarting", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightPodWatchDown", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightPodsUnreadable", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightHookFailing", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightHookQueueOverflowed", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightMarkerWritesFailing", instance="bad"}', value: 1}
          - {labels: '{alertname="PodwrightNodeConfigInvalid", instance="bad"}', value: 1}
