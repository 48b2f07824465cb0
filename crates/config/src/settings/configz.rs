//! What `/configz` shows.

use std::time::Duration;

use serde_json::{Value, json};

use super::Settings;

impl Settings {
    /// The main settings in force, under the keys of a KubeletConfiguration.
    pub fn configz(&self) -> Value {
        let Settings { pods, server, sync, runtime, housekeeping, credentials, .. } = self;
        let seconds = |duration: Duration| format!("{}s", duration.as_secs_f64());
        let (chain, key) = server.tls_files.as_ref().map(|(c, k)| (c.to_str(), k.to_str())).unzip();
        json!({
            "address": server.listen.ip().to_string(),
            "port": server.listen.port(),
            "readOnlyPort": server.read_only.map_or(0, |address| address.port()),
            "enableServer": server.enabled,
            "enableDebuggingHandlers": server.debugging_handlers,
            "enableSystemLogHandler": server.system_log_handler,
            "enableSystemLogQuery": server.system_log_query,
            "tlsCertFile": chain,
            "tlsPrivateKeyFile": key,
            "rotateCertificates": credentials.rotates_client,
            "serverTLSBootstrap": credentials.requests_serving,
            "tlsMinVersion": if server.tls13_only { "VersionTLS13" } else { "VersionTLS12" },
            "authentication": {
                "anonymous": {"enabled": server.anonymous},
                "x509": {"clientCAFile": server.client_ca_file.as_ref().map(|path| path.to_str())},
                "webhook": {"enabled": server.token_review, "cacheTTL": seconds(server.token_cache_ttl)},
            },
            "authorization": {
                "mode": if server.access_review { "Webhook" } else { "AlwaysAllow" },
                "webhook": {
                    "cacheAuthorizedTTL": seconds(server.allowed_cache_ttl),
                    "cacheUnauthorizedTTL": seconds(server.denied_cache_ttl),
                },
            },
            "clusterDNS": pods.cluster_dns.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "clusterDomain": pods.cluster_domain,
            "resolvConf": pods.resolv_conf.as_ref().map_or(Some(""), |path| path.to_str()),
            "podLogsDir": pods.pod_logs_dir.to_str(),
            "maxPods": pods.allocatable().pods,
            "allowedUnsafeSysctls": pods.allowed_unsafe_sysctls,
            "maxParallelImagePulls": pods.max_parallel_image_pulls,
            "crashLoopBackOff": {"maxContainerRestartPeriod": seconds(pods.max_restart_delay)},
            "cgroupDriver": format!("{:?}", runtime.cgroup_driver).to_lowercase(),
            "cgroupRoot": runtime.cgroup_root,
            "cpuCFSQuota": runtime.cpu_cfs_quota,
            "memorySwap": {"swapBehavior": if runtime.swap_capacity > 0 { "LimitedSwap" } else { "NoSwap" }},
            "seccompDefault": runtime.seccomp_default,
            "runtimeRequestTimeout": seconds(runtime.request_timeout),
            "containerLogMaxSize": housekeeping.log_max_size.to_string(),
            "containerLogMaxFiles": housekeeping.log_max_files,
            "imageGCHighThresholdPercent": housekeeping.image_high_percent,
            "imageGCLowThresholdPercent": housekeeping.image_low_percent,
            "registerNode": sync.register,
            "nodeLeaseDurationSeconds": sync.lease_duration.as_secs(),
            "nodeStatusUpdateFrequency": seconds(sync.check_period),
            "nodeStatusReportFrequency": seconds(sync.report_period),
            "eventRecordQPS": sync.events_per_second,
            "eventBurst": sync.event_burst,
        })
    }
}
