//! Every flag of the kubelet that is not a field of [`Flags`](super::Flags).

use self::Kind::*;

/// How a flag's text becomes the value of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    /// A duration or an address, which cannot be empty.
    Typed,
    Number,
    /// `--flag` or `--flag=false`.
    Bool,
    /// `a,b`. Repeats add up.
    List,
    /// `a=1,b=2`, with this sign between a name and its value. Repeats add up.
    Map(char),
    /// `a=true,b=false`. Repeats add up.
    BoolMap,
}

/// The flag, its kind, and the key of the config file that it stands for. A flag that stands for
/// none is its own key.
#[rustfmt::skip]
pub(super) const KEYED: &[(&str, Kind, &str)] = &[
    ("--address", Typed, "address"),
    ("--allowed-unsafe-sysctls", List, "allowedUnsafeSysctls"),
    ("--anonymous-auth", Bool, "authentication.anonymous.enabled"),
    ("--authentication-token-webhook", Bool, "authentication.webhook.enabled"),
    ("--authentication-token-webhook-cache-ttl", Typed, "authentication.webhook.cacheTTL"),
    ("--authorization-mode", Text, "authorization.mode"),
    ("--authorization-webhook-cache-authorized-ttl", Typed, "authorization.webhook.cacheAuthorizedTTL"),
    ("--authorization-webhook-cache-unauthorized-ttl", Typed, "authorization.webhook.cacheUnauthorizedTTL"),
    ("--cgroup-driver", Text, "cgroupDriver"),
    ("--cgroup-root", Text, "cgroupRoot"),
    ("--cgroups-per-qos", Bool, "cgroupsPerQOS"),
    ("--client-ca-file", Text, "authentication.x509.clientCAFile"),
    ("--cluster-dns", List, "clusterDNS"),
    ("--cluster-domain", Text, "clusterDomain"),
    ("--container-log-max-files", Number, "containerLogMaxFiles"),
    ("--container-log-max-size", Text, "containerLogMaxSize"),
    ("--container-runtime-endpoint", Text, "containerRuntimeEndpoint"),
    ("--contention-profiling", Bool, "enableContentionProfiling"),
    ("--cpu-cfs-quota", Bool, "cpuCFSQuota"),
    ("--cpu-cfs-quota-period", Typed, "cpuCFSQuotaPeriod"),
    ("--cpu-manager-policy", Text, "cpuManagerPolicy"),
    ("--cpu-manager-policy-options", Map('='), "cpuManagerPolicyOptions"),
    ("--cpu-manager-reconcile-period", Typed, "cpuManagerReconcilePeriod"),
    ("--enable-controller-attach-detach", Bool, "enableControllerAttachDetach"),
    ("--enable-debugging-handlers", Bool, "enableDebuggingHandlers"),
    ("--enable-server", Bool, "enableServer"),
    ("--enforce-node-allocatable", List, "enforceNodeAllocatable"),
    ("--event-burst", Number, "eventBurst"),
    ("--event-qps", Number, "eventRecordQPS"),
    ("--eviction-hard", Map('<'), "evictionHard"),
    ("--eviction-max-pod-grace-period", Number, "evictionMaxPodGracePeriod"),
    ("--eviction-minimum-reclaim", Map('='), "evictionMinimumReclaim"),
    ("--eviction-pressure-transition-period", Typed, "evictionPressureTransitionPeriod"),
    ("--eviction-soft", Map('<'), "evictionSoft"),
    ("--eviction-soft-grace-period", Map('='), "evictionSoftGracePeriod"),
    ("--exit-on-lock-contention", Bool, "--exit-on-lock-contention"),
    ("--experimental-allocatable-ignore-eviction", Bool, "--experimental-allocatable-ignore-eviction"),
    ("--fail-cgroupv1", Bool, "failCgroupV1"),
    ("--fail-swap-on", Bool, "failSwapOn"),
    ("--feature-gates", BoolMap, "featureGates"),
    ("--file-check-frequency", Typed, "fileCheckFrequency"),
    ("--hairpin-mode", Text, "hairpinMode"),
    ("--healthz-bind-address", Typed, "healthzBindAddress"),
    ("--healthz-port", Number, "healthzPort"),
    ("--http-check-frequency", Typed, "httpCheckFrequency"),
    ("--image-gc-high-threshold", Number, "imageGCHighThresholdPercent"),
    ("--image-gc-low-threshold", Number, "imageGCLowThresholdPercent"),
    ("--image-service-endpoint", Text, "imageServiceEndpoint"),
    ("--kernel-memcg-notification", Bool, "kernelMemcgNotification"),
    ("--kube-api-burst", Number, "kubeAPIBurst"),
    ("--kube-api-content-type", Text, "contentType"),
    ("--kube-api-qps", Number, "kubeAPIQPS"),
    ("--kube-reserved", Map('='), "kubeReserved"),
    ("--kube-reserved-cgroup", Text, "kubeReservedCgroup"),
    ("--kubelet-cgroups", Text, "kubeletCgroups"),
    ("--local-storage-capacity-isolation", Bool, "localStorageCapacityIsolation"),
    ("--lock-file", Text, "--lock-file"),
    ("--logging-format", Text, "logging.format"),
    ("--make-iptables-util-chains", Bool, "makeIPTablesUtilChains"),
    ("--manifest-url", Text, "staticPodURL"),
    ("--manifest-url-header", List, "staticPodURLHeader"),
    ("--max-open-files", Number, "maxOpenFiles"),
    ("--max-pods", Number, "maxPods"),
    ("--memory-manager-policy", Text, "memoryManagerPolicy"),
    ("--minimum-image-ttl-duration", Typed, "imageMinimumGCAge"),
    ("--node-status-max-images", Number, "nodeStatusMaxImages"),
    ("--node-status-update-frequency", Typed, "nodeStatusUpdateFrequency"),
    ("--oom-score-adj", Number, "oomScoreAdj"),
    ("--pod-cidr", Text, "podCIDR"),
    ("--pod-manifest-path", Text, "staticPodPath"),
    ("--pod-max-pids", Number, "podPidsLimit"),
    ("--pod-sysctls", Map('='), "--pod-sysctls"),
    ("--pods-per-core", Number, "podsPerCore"),
    ("--port", Number, "port"),
    ("--protect-kernel-defaults", Bool, "protectKernelDefaults"),
    ("--provider-id", Text, "providerID"),
    ("--qos-reserved", Map('='), "qosReserved"),
    ("--read-only-port", Number, "readOnlyPort"),
    ("--register-node", Bool, "registerNode"),
    ("--register-schedulable", Bool, "--register-schedulable"),
    ("--registry-burst", Number, "registryBurst"),
    ("--registry-qps", Number, "registryPullQPS"),
    ("--reserved-cpus", Text, "reservedSystemCPUs"),
    ("--reserved-memory", List, "reservedMemory"),
    ("--resolv-conf", Text, "resolvConf"),
    ("--rotate-certificates", Bool, "rotateCertificates"),
    ("--rotate-server-certificates", Bool, "serverTLSBootstrap"),
    ("--runonce", Bool, "runOnce"),
    ("--runtime-request-timeout", Typed, "runtimeRequestTimeout"),
    ("--seccomp-default", Bool, "seccompDefault"),
    ("--serialize-image-pulls", Bool, "serializeImagePulls"),
    ("--streaming-connection-idle-timeout", Typed, "streamingConnectionIdleTimeout"),
    ("--sync-frequency", Typed, "syncFrequency"),
    ("--system-cgroups", Text, "systemCgroups"),
    ("--system-reserved", Map('='), "systemReserved"),
    ("--system-reserved-cgroup", Text, "systemReservedCgroup"),
    ("--tls-cert-file", Text, "tlsCertFile"),
    ("--tls-cipher-suites", List, "tlsCipherSuites"),
    ("--tls-min-version", Text, "tlsMinVersion"),
    ("--tls-private-key-file", Text, "tlsPrivateKeyFile"),
    ("--topology-manager-policy", Text, "topologyManagerPolicy"),
    ("--topology-manager-policy-options", Map('='), "topologyManagerPolicyOptions"),
    ("--topology-manager-scope", Text, "topologyManagerScope"),
    ("--v", Number, "logging.verbosity"),
    ("--volume-plugin-dir", Text, "volumePluginDir"),
    ("--volume-stats-agg-period", Typed, "volumeStatsAggPeriod"),
];

/// The flags that `--help` shows, with the name of their value.
#[rustfmt::skip]
pub(super) const SHOWN: &[(&str, &str, &str)] = &[
    ("--address", "IP", "The address of the node's HTTPS API [default: 0.0.0.0]"),
    ("--cgroup-driver", "cgroupfs|systemd", "For a runtime that names none [default: cgroupfs]"),
    ("--client-ca-file", "FILE", "The authority whose client certificates the HTTPS API accepts"),
    ("--cluster-dns", "IP,...", "The cluster's name servers"),
    ("--cluster-domain", "DOMAIN", "The cluster's DNS suffix"),
    ("--container-runtime-endpoint", "SOCKET", "The runtime's CRI socket [default: unix:///run/containerd/containerd.sock]"),
    ("--fail-swap-on", "BOOL", "Refuse to start on a machine that swaps [default: true]"),
    ("--manifest-url", "URL", "A URL that answers with a Pod or a PodList, to run as static pods"),
    ("--max-pods", "N", "How many pods the node may run [default: 110]"),
    ("--pod-manifest-path", "PATH", "A folder of pod manifests, or one file, to run as static pods"),
    ("--port", "N", "The port of the node's HTTPS API [default: 10250]"),
    ("--provider-id", "ID", "The machine's ID at its cloud provider"),
    ("--resolv-conf", "FILE", "The resolver file that pods inherit [default: /etc/resolv.conf]"),
    ("--rotate-certificates", "BOOL", "Renew the client certificate before it expires"),
    ("--rotate-server-certificates", "BOOL", "Get the HTTPS API's certificate from the cluster"),
    ("--tls-cert-file", "FILE", "The HTTPS API's certificate [default: a self-signed one]"),
    ("--tls-private-key-file", "FILE", "That certificate's key"),
];

/// Flags that stand for no key and are not honoured, and what happens instead. A switch ends in `?`.
pub(super) type Group = (&'static str, &'static str);

pub(super) const IGNORED: &[Group] = &[
    ("--pod-infra-container-image", "the runtime chooses that image"),
    ("--runtime-cgroups", "the runtime stays in the cgroup that it was started in"),
    ("--experimental-mounter-path", "no mounter is run"),
    ("--cloud-config", "only a cloud controller manager reads that file"),
    (
        "--maximum-dead-containers --maximum-dead-containers-per-container \
         --minimum-container-ttl-duration",
        "the last finished run of each container is kept",
    ),
    (
        "--vmodule --log-flush-frequency --log-json-info-buffer-size --log-json-split-stream? \
         --log-text-info-buffer-size --log-text-split-stream?",
        "the log is one unbuffered stream, with one level",
    ),
    (
        "--application-metrics-count-limit --boot-id-file --container-hints --containerd \
         --containerd-namespace --enable-load-reader? --event-storage-age-limit \
         --event-storage-event-limit --global-housekeeping-interval --housekeeping-interval \
         --log-cadvisor-usage? --machine-id-file --storage-driver-buffer-duration \
         --storage-driver-db --storage-driver-host --storage-driver-password \
         --storage-driver-secure? --storage-driver-table --storage-driver-user",
        "there is no cAdvisor",
    ),
];
