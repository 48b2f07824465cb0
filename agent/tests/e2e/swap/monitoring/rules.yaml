# The usual alerts on a kubelet, with windows that a test can wait for.
groups:
  - name: kubelet
    rules:
      - alert: Throttled
        expr: rate(container_cpu_cfs_throttled_periods_total{container!=""}[20s]) / rate(container_cpu_cfs_periods_total[20s]) > 0.25
      - alert: Evicted
        expr: increase(kubelet_evictions[5m]) * on (instance) group_left (node) kubelet_node_name > 0
      - alert: ClientCertificateExpiring
        expr: kubelet_certificate_manager_client_ttl_seconds < 2 * 86400
      - alert: ServingCertificateExpiring
        expr: kubelet_certificate_manager_server_ttl_seconds < 2 * 86400
      - alert: CertificateRenewalFailing
        expr: '{__name__=~"kubelet_.*_expiration_renew_errors"} > 0'
