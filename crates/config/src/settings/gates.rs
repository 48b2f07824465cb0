//! The kubelet's feature gates.

use std::collections::BTreeMap;

use pod_manager::csi::SeLinuxMount;

use self::Stage::{Alpha, Beta, Other};
use super::{SECOND, keys::Keys, unsupported::asks_for};

const KEY: &str = "featureGates";

/// Which of `AllAlpha` and `AllBeta` sets a gate that is not named.
#[derive(Clone, Copy)]
enum Stage {
    Alpha,
    Beta,
    Other,
}

/// Its name, stage and default.
#[derive(Clone, Copy)]
pub(super) struct Gate(&'static str, Stage, bool);

const EXEC_PROBE_TIMEOUT: Gate = Gate("ExecProbeTimeout", Other, true);
const SHORT_BACKOFF: Gate = Gate("ReduceDefaultCrashLoopBackOffDecay", Alpha, false);
// These two are as in 1.35.
const BACKOFF_MAX: Gate = Gate("KubeletCrashLoopBackOffMax", Beta, true);
pub(super) const VERIFY_IMAGES: Gate = Gate("KubeletEnsureSecretPulledImages", Beta, true);
pub(super) const PROVIDER_TOKENS: Gate =
    Gate("KubeletServiceAccountTokenForCredentialProviders", Beta, true);
const SELINUX_MOUNT: Gate = Gate("SELinuxMount", Beta, false);
const SELINUX_MOUNT_EXCLUSIVE: Gate = Gate("SELinuxMountReadWriteOncePod", Beta, true);
pub(super) const CPU_BETA_OPTIONS: Gate = Gate("CPUManagerPolicyBetaOptions", Beta, true);
pub(super) const NO_QUOTA_IF_PINNED: Gate = Gate("DisableCPUQuotaWithExclusiveCPUs", Beta, true);
const POD_SYSCTLS: Gate = Gate("DefaultPodSysctls", Alpha, false);
const RESIZE: Gate = Gate("InPlacePodVerticalScaling", Beta, true);
pub(super) const USER_NAMESPACES: Gate = Gate("UserNamespacesSupport", Beta, true);
pub(super) const IMAGES_BY_HANDLER: Gate = Gate("RuntimeClassInImageCriApi", Alpha, false);
pub(super) const OVERWRITE_GRACE: Gate =
    Gate("AllowOverwriteTerminationGracePeriodSeconds", Other, false);
/// Each lets an API server keep a field of a pod, which is then honoured whatever the node's gate.
const POD_FIELDS: &str = "AtomicWriteVolumeUserFields ClusterTrustBundle \
    ClusterTrustBundleProjection ContainerRestartRules ContainerStopSignals EmptyDirVolumeMode \
    EnvFiles ImageVolume NodeDeclaredFeatures PodCertificateRequest \
    RestartAllContainersOnContainerExits UserNamespacesHostNetworkSupport VolumeBindMountOptions";
/// As in 1.37.
pub(super) const PODS_API: Gate = Gate("PodsAPI", Beta, true);
pub(super) const MEMORY_QOS: Gate = Gate("MemoryQoS", Alpha, false);
pub(super) const QOS_RESERVED: Gate = Gate("QOSReserved", Alpha, false);
pub(super) const CPU_PERIOD: Gate = Gate("CustomCPUCFSQuotaPeriod", Alpha, false);

/// Keys that may be set only while their gate is on.
const GUARDS: &[(Gate, &str)] = &[
    (BACKOFF_MAX, "crashLoopBackOff.maxContainerRestartPeriod"),
    (VERIFY_IMAGES, "imagePullCredentialsVerificationPolicy preloadedImagesVerificationAllowlist"),
    (
        Gate("GracefulNodeShutdown", Beta, true),
        "shutdownGracePeriod shutdownGracePeriodCriticalPods shutdownGracePeriodByPodPriority",
    ),
    (
        Gate("GracefulNodeShutdownBasedOnPodPriority", Beta, true),
        "shutdownGracePeriodByPodPriority",
    ),
    (POD_SYSCTLS, "defaultPodSysctls"),
    (Gate("ImageMaximumGCAge", Beta, true), "imageMaximumGCAge"),
    (Gate("RotateKubeletServerCertificate", Beta, true), "serverTLSBootstrap"),
];

/// These pass in silence: at either value or, with `=`, at the one that podwright's behaviour
/// matches. Most are about fields and keys that are refused by name, or parts that podwright lacks.
const ACCEPTED: &str = "AllAlpha AllBeta CPUManagerPolicyAlphaOptions CPUManagerPolicyBetaOptions \
    CPUManagerPolicyOptions CSIMigrationPortworx CSIVolumeHealth \
    DisableCPUQuotaWithExclusiveCPUs DisableNodeKubeProxyVersion=true DynamicResourceAllocation=true \
    EventedPLEG ExtendWebSocketsToKubelet=true GitRepoVolumeDriver HostnameOverride=true \
    KubeletFineGrainedAuthz=true KubeletInUserNamespace \
    LocalStorageCapacityIsolationFSQuotaMonitoring MemoryManager NodeSwap \
    PodLevelResources PodLifecycleSleepActionAllowZero PodObservedGenerationTracking=true \
    PodReadyToStartContainersCondition=true PreventStaticPodAPIReferences=true ProcMountType \
    ReloadKubeletServerCertificateFile=true ResourceHealthStatus=true SELinuxChangePolicy SELinuxMount \
    SELinuxMountReadWriteOncePod SupplementalGroupsPolicy=true SystemdWatchdog=true \
    TopologyManagerPolicyAlphaOptions TopologyManagerPolicyBetaOptions \
    TopologyManagerPolicyOptions KubeletCgroupDriverFromCRI=true \
    PodLifecycleSleepAction=true RecursiveReadOnlyMounts=true SidecarContainers=true \
    SizeMemoryBackedVolumes=true DRAExtendedResource=true";

/// Those that are named.
#[derive(Default)]
pub(super) struct Gates(BTreeMap<String, bool>);

impl Gates {
    /// It looks at the keys that depend on a gate, so it comes before they are taken.
    pub(super) fn read(keys: &mut Keys) -> Self {
        let named = keys.merged_map(KEY).into_iter().filter_map(|(name, value)| {
            Some((name.clone(), keys.as_boolean(&format!("{KEY}.{name}"), &value)?))
        });
        let gates = Self(named.collect());
        for &(gate, guarded) in GUARDS.iter().filter(|(gate, _)| !gates.is_on(*gate)) {
            for key in
                guarded.split_whitespace().filter(|key| asks_for(keys, key)).collect::<Vec<_>>()
            {
                keys.problem(key, &gate.is_needed());
            }
        }
        for (name, is_on) in &gates.0 {
            let setting = format!("{name}={is_on}");
            if !known().any(|it| it == name || it == setting) {
                let why = "is ignored: podwright does not have this gate, or it is misspelt";
                keys.warn(&format!("{KEY}.{name}"), why);
            }
        }
        gates
    }

    pub(super) fn is_on(&self, Gate(name, stage, default): Gate) -> bool {
        let of_stage = match stage {
            Alpha => self.0.get("AllAlpha"),
            Beta => self.0.get("AllBeta"),
            Other => None,
        };
        self.0.get(name).or(of_stage).copied().unwrap_or(default)
    }

    pub(super) fn selinux_mount(&self) -> SeLinuxMount {
        match [SELINUX_MOUNT_EXCLUSIVE, SELINUX_MOUNT].map(|gate| self.is_on(gate)) {
            [false, _] => SeLinuxMount::Never,
            [true, false] => SeLinuxMount::ReadWriteOncePod,
            [true, true] => SeLinuxMount::All,
        }
    }

    /// Changes the defaults, which keys may then override.
    pub(super) fn apply(&self, pods: &mut pod_manager::Config) {
        pods.enforces_exec_probe_timeout = self.is_on(EXEC_PROBE_TIMEOUT);
        pods.resizes_pods = self.is_on(RESIZE);
        if self.is_on(SHORT_BACKOFF) {
            (pods.first_restart_delay, pods.max_restart_delay) = (SECOND, 60 * SECOND);
        }
    }
}

impl Gate {
    pub(super) fn is_needed(self) -> String {
        format!("it needs the feature gate {}, which is off", self.0)
    }
}

/// Each gate that is honoured or accepted.
pub(super) fn known() -> impl Iterator<Item = &'static str> {
    let listed = GUARDS.iter().map(|it| it.0).chain([MEMORY_QOS, QOS_RESERVED, CPU_PERIOD]);
    let gates =
        [EXEC_PROBE_TIMEOUT, SHORT_BACKOFF, PROVIDER_TOKENS, RESIZE].into_iter().chain(listed);
    let gates = gates.chain([USER_NAMESPACES, IMAGES_BY_HANDLER, OVERWRITE_GRACE]);
    let gates = gates.chain([PODS_API]);
    gates.map(|gate| gate.0).chain(ACCEPTED.split_whitespace()).chain(POD_FIELDS.split_whitespace())
}
