//! What `/configz` shows.

use std::time::Duration;

use podwright_core::duration::go_format;
use serde_json::{Map, Value, json};

use super::{Settings, keys::parse_duration};

/// Keys that are shown as they were given, and otherwise as here; `null` leaves one out. A key that
/// is not honoured is never among the given ones, so this says what podwright does in its place.
const AS_GIVEN: &str = r#"{
    "authentication.anonymous.enabled": false, "cgroupsPerQOS": true,
    "configMapAndSecretChangeDetectionStrategy": "Watch", "contentType": "application/json",
    "cpuManagerPolicy": "none", "cpuManagerPolicyOptions": null, "cpuManagerReconcilePeriod": "0s",
    "enableControllerAttachDetach": true, "enableDebugFlagsHandler": false,
    "enableProfilingHandler": false, "enableSystemLogHandler": true, "enableSystemLogQuery": false,
    "enforceNodeAllocatable": ["pods"], "evictionHard": {}, "evictionMaxPodGracePeriod": null,
    "evictionMinimumReclaim": null, "evictionSoft": null, "evictionSoftGracePeriod": null,
    "failCgroupV1": false, "failSwapOn": true, "featureGates": null, "fileCheckFrequency": "20s",
    "hairpinMode": "none", "healthzBindAddress": "127.0.0.1", "httpCheckFrequency": "20s",
    "imagePullCredentialsVerificationPolicy": null, "iptablesDropBit": 0, "iptablesMasqueradeBit": 0,
    "kubeAPIBurst": 0, "kubeAPIQPS": 0, "kubeReserved": null, "kubeReservedCgroup": null,
    "logging.flushFrequency": "0s", "logging.options.json.infoBufferSize": "0",
    "logging.options.text.infoBufferSize": "0", "memoryManagerPolicy": "None",
    "memoryThrottlingFactor": 0.9, "mergeDefaultEvictionSettings": false, "podsPerCore": null,
    "preloadedImagesVerificationAllowlist": null, "protectKernelDefaults": false, "providerID": null,
    "qosReserved": null, "readOnlyPort": 0, "reservedSystemCPUs": null, "shutdownGracePeriod": "0s",
    "shutdownGracePeriodByPodPriority": null, "shutdownGracePeriodCriticalPods": "0s",
    "singleProcessOOMKill": null, "staticPodPath": null, "staticPodURLHeader": null,
    "streamingConnectionIdleTimeout": "0s", "syncFrequency": "0s", "systemReserved": null,
    "systemReservedCgroup": null, "topologyManagerPolicy": "none",
    "topologyManagerPolicyOptions": null, "topologyManagerScope": "container", "volumePluginDir": ""
}"#;

impl Settings {
    /// The settings in force, as a KubeletConfiguration with no secret in it.
    pub fn configz(&self) -> Value {
        let mut flat: Map<_, _> = serde_json::from_str(AS_GIVEN).expect("a constant");
        for (key, value) in &mut flat {
            if let Some(given) = self.taken.get(key).and_then(|given| normalized(given, value)) {
                *value = given;
            }
        }
        let mut shown = json!({});
        let flat = flat.iter().map(|(key, value)| (key.as_str(), value.clone()));
        let all = flat.chain(self.of_server()).chain(self.of_pods()).chain(self.of_node());
        for (key, value) in all.filter(|(_, value)| !value.is_null()) {
            *key.split('.').fold(&mut shown, |section, name| &mut section[name]) = value;
        }
        shown
    }

    fn of_server(&self) -> Vec<(&'static str, Value)> {
        let Self { server, credentials, service, .. } = self;
        let own = ["kubelet.crt", "kubelet.key"].map(|name| credentials.cert_dir.join(name));
        let own = (!credentials.requests_serving).then(|| own.into());
        let (certificate, key) = server.tls_files.clone().or(own).unzip();
        let path = |path: &Option<std::path::PathBuf>| path.as_ref().map(|it| it.to_str()).into();
        let tls_version = if server.tls13_only { "VersionTLS13" } else { "VersionTLS12" };
        vec![
            ("enableServer", server.enabled.into()),
            ("address", server.listen.ip().to_string().into()),
            ("port", server.listen.port().into()),
            ("enableDebuggingHandlers", server.debugging_handlers.into()),
            ("tlsCertFile", path(&certificate)),
            ("tlsPrivateKeyFile", path(&key)),
            ("tlsCipherSuites", server.cipher_suites.clone().into()),
            ("tlsCurvePreferences", unless_empty(self.tls_groups.clone().into())),
            ("tlsMinVersion", tls_version.into()),
            ("rotateCertificates", credentials.rotates_client.into()),
            ("serverTLSBootstrap", credentials.requests_serving.into()),
            ("authentication.x509.clientCAFile", path(&server.client_ca_file)),
            ("authentication.webhook.enabled", server.token_review.into()),
            ("authentication.webhook.cacheTTL", time(server.token_cache_ttl)),
            (
                "authorization.mode",
                if server.access_review { "Webhook" } else { "AlwaysAllow" }.into(),
            ),
            ("authorization.webhook.cacheAuthorizedTTL", time(server.allowed_cache_ttl)),
            ("authorization.webhook.cacheUnauthorizedTTL", time(server.denied_cache_ttl)),
            ("healthzPort", service.healthz.map_or(0, |address| address.port()).into()),
            ("logging.format", if service.logs_json { "json" } else { "text" }.into()),
            ("logging.verbosity", service.verbosity.into()),
        ]
    }

    fn of_pods(&self) -> Vec<(&'static str, Value)> {
        let Self { pods, runtime, .. } = self;
        let sysctls = runtime.linux.default_sysctls.iter().cloned();
        let memory = pods.pinning.iter().flat_map(|it| &it.memory).flat_map(|it| &it.reserved);
        let memory = memory
            .map(|(node, bytes)| json!({"numaNode": node, "limits": {"memory": size(*bytes)}}));
        let cpu_period = Duration::from_micros(runtime.linux.qos.cpu_period.unsigned_abs());
        let swap = if runtime.linux.swap_capacity > 0 { "LimitedSwap" } else { "NoSwap" };
        vec![
            ("staticPodURL", self.manifest_url.as_ref().map(ToString::to_string).into()),
            ("clusterDNS", pods.cluster_dns.iter().map(ToString::to_string).collect()),
            ("clusterDomain", pods.cluster_domain.clone().into()),
            ("resolvConf", pods.resolv_conf.as_ref().map_or(Some(""), |it| it.to_str()).into()),
            ("podLogsDir", pods.pod_logs_dir.to_str().into()),
            ("maxPods", pods.allocatable().pods.into()),
            ("allowedUnsafeSysctls", unless_empty(pods.allowed_unsafe_sysctls.clone().into())),
            ("defaultPodSysctls", unless_empty(sysctls.collect())),
            ("serializeImagePulls", (pods.max_parallel_image_pulls == Some(1)).into()),
            ("maxParallelImagePulls", pods.max_parallel_image_pulls.into()),
            ("registryPullQPS", pods.image_pulls_per_second.into()),
            ("registryBurst", pods.image_pull_burst.into()),
            ("crashLoopBackOff.maxContainerRestartPeriod", time(pods.max_restart_delay)),
            ("userNamespaces.idsPerPod", pods.ids_per_pod.into()),
            ("evictionPressureTransitionPeriod", time(pods.eviction.transition_period)),
            ("localStorageCapacityIsolation", pods.eviction.enforces_storage_limits.into()),
            ("reservedMemory", unless_empty(memory.collect())),
            ("containerRuntimeEndpoint", runtime.endpoint.to_string().into()),
            (
                "imageServiceEndpoint",
                runtime.image_endpoint.as_ref().map(|it| it.to_string()).into(),
            ),
            ("runtimeRequestTimeout", time(runtime.request_timeout)),
            ("cgroupDriver", format!("{:?}", runtime.linux.cgroup_driver).to_lowercase().into()),
            ("cgroupRoot", runtime.linux.cgroup_root.clone().into()),
            ("cpuCFSQuota", runtime.linux.cpu_cfs_quota.into()),
            ("cpuCFSQuotaPeriod", time(cpu_period)),
            ("memorySwap.swapBehavior", swap.into()),
            ("podPidsLimit", runtime.linux.pod_pids_limit.unwrap_or(-1).into()),
            ("seccompDefault", runtime.linux.seccomp_default.into()),
        ]
    }

    fn of_node(&self) -> Vec<(&'static str, Value)> {
        let Self { sync, housekeeping, .. } = self;
        let taints = sync.node.spec.as_ref().and_then(|spec| spec.taints.as_ref());
        vec![
            ("registerNode", sync.register.into()),
            ("registerWithTaints", unless_empty(json!(taints))),
            ("nodeLeaseDurationSeconds", sync.lease_duration.as_secs().into()),
            ("nodeStatusUpdateFrequency", time(sync.check_period)),
            ("nodeStatusReportFrequency", time(sync.report_period)),
            ("nodeStatusMaxImages", i32::try_from(housekeeping.listed_images).unwrap_or(-1).into()),
            ("eventRecordQPS", sync.events_per_second.into()),
            ("eventBurst", sync.event_burst.into()),
            ("containerLogMaxSize", size(housekeeping.log_max_size).into()),
            ("containerLogMaxFiles", housekeeping.log_max_files.into()),
            ("containerLogMaxWorkers", housekeeping.log_workers.into()),
            ("containerLogMonitorInterval", time(housekeeping.log_check_period)),
            ("imageGCHighThresholdPercent", housekeeping.image_high_percent.into()),
            ("imageGCLowThresholdPercent", housekeeping.image_low_percent.into()),
            ("imageMinimumGCAge", time(housekeeping.image_min_age)),
            ("imageMaximumGCAge", time(housekeeping.image_max_age.unwrap_or_default())),
            ("volumeStatsAggPeriod", time(self.volume_stats_period)),
            ("makeIPTablesUtilChains", self.kernel.makes_chains.into()),
            ("maxOpenFiles", self.max_open_files.into()),
            ("oomScoreAdj", self.oom_score_adj.into()),
        ]
    }
}

/// A given value with the type that Go's clients expect, or `None` if it stands for the `default`.
fn normalized(given: &Value, default: &Value) -> Option<Value> {
    let text =
        |value: &Value| if value.is_number() { value.to_string().into() } else { value.clone() };
    match given {
        Value::Object(entries) if !entries.is_empty() => {
            Some(entries.iter().map(|(name, value)| (name, text(value))).collect())
        }
        Value::Object(_) => None,
        Value::String(given) if default.as_str().and_then(parse_duration).is_some() => {
            parse_duration(given).filter(|it| !it.is_zero()).map(time)
        }
        _ => Some(given.clone()).filter(|given| given != ""),
    }
}

fn unless_empty(value: Value) -> Value {
    if value == json!([]) || value == json!({}) { Value::Null } else { value }
}

fn time(duration: Duration) -> Value {
    go_format(duration).into()
}

fn size(bytes: u64) -> String {
    let units = [(30, "Gi"), (20, "Mi"), (10, "Ki")];
    let unit = units.into_iter().find(|(bits, _)| bytes.trailing_zeros() >= *bits);
    let (bits, unit) = unit.unwrap_or((0, ""));
    format!("{}{unit}", bytes >> bits)
}
