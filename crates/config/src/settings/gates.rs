//! The kubelet's feature gates.

use std::collections::BTreeMap;

use pod_manager::csi::SeLinuxMount;
use podwright_host::MachineInfo;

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
const MEMORY_QOS: Gate = Gate("MemoryQoS", Alpha, false);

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
    (Gate("ImageMaximumGCAge", Beta, true), "imageMaximumGCAge"),
    (Gate("RotateKubeletServerCertificate", Beta, true), "serverTLSBootstrap"),
];

/// Gates that change pods when they are not at their default, if need be together with a key; and
/// what happens instead.
const REFUSED: &[(Gate, &str, &str)] = &[
    (MEMORY_QOS, "", "memory.min and memory.high are not set"),
    (Gate("QOSReserved", Alpha, false), "qosReserved", "no memory is held back for a QoS class"),
    (
        Gate("CustomCPUCFSQuotaPeriod", Alpha, false),
        "cpuCFSQuotaPeriod=100ms",
        "the period is 100ms",
    ),
    (Gate("RuntimeClassInImageCriApi", Alpha, false), "", "images are pulled for no handler"),
    (
        Gate("AllowOverwriteTerminationGracePeriodSeconds", Other, false),
        "evictionMaxPodGracePeriod",
        "an evicted pod gets no more than its own grace period",
    ),
];

/// These pass in silence: at either value or, with `=`, at the one that podwright's behaviour
/// matches. Most are about fields and keys that are refused by name, or parts that podwright lacks.
const ACCEPTED: &str = "AllAlpha AllBeta CPUManagerPolicyAlphaOptions CPUManagerPolicyBetaOptions \
    CPUManagerPolicyOptions CSIMigrationPortworx CSIVolumeHealth ClusterTrustBundle \
    ClusterTrustBundleProjection ContainerRestartRules ContainerStopSignals \
    DisableCPUQuotaWithExclusiveCPUs DisableNodeKubeProxyVersion=true DynamicResourceAllocation \
    EnvFiles EventedPLEG GitRepoVolumeDriver HostnameOverride=true ImageVolume \
    InPlacePodVerticalScaling=false KubeletFineGrainedAuthz=true KubeletInUserNamespace \
    LocalStorageCapacityIsolationFSQuotaMonitoring MemoryManager NodeSwap PodCertificateRequest \
    PodLevelResources PodLifecycleSleepActionAllowZero PodObservedGenerationTracking=true \
    PodReadyToStartContainersCondition=true PreventStaticPodAPIReferences=true ProcMountType \
    ReloadKubeletServerCertificateFile=true ResourceHealthStatus SELinuxChangePolicy SELinuxMount \
    SELinuxMountReadWriteOncePod SupplementalGroupsPolicy=true SystemdWatchdog=true \
    TopologyManagerPolicyAlphaOptions TopologyManagerPolicyBetaOptions \
    TopologyManagerPolicyOptions UserNamespacesSupport KubeletCgroupDriverFromCRI=true \
    PodLifecycleSleepAction=true RecursiveReadOnlyMounts=true SidecarContainers=true \
    SizeMemoryBackedVolumes=true";

/// Those that are named.
#[derive(Default)]
pub(super) struct Gates(BTreeMap<String, bool>);

impl Gates {
    /// It looks at the keys that depend on a gate, so it comes before they are taken.
    pub(super) fn read(keys: &mut Keys, machine: &MachineInfo) -> Self {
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
        for &(gate @ Gate(name, _, default), key, instead) in REFUSED {
            let has_effect = (key.is_empty() || asks_for(keys, key))
                && (name != MEMORY_QOS.0 || machine.cgroup_v2);
            if gates.is_on(gate) == default || !has_effect {
                continue;
            }
            let key = format!("{KEY}.{name}");
            // `AllAlpha` asks for whatever there is, not for this one.
            if gates.0.contains_key(name) {
                keys.problem(&key, &format!("not supported, since {instead}; set it to {default}"));
            } else {
                keys.warn(&key, &format!("is ignored: {instead}"));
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

/// Each gate that is honoured, refused or accepted.
pub(super) fn known() -> impl Iterator<Item = &'static str> {
    let listed = GUARDS.iter().map(|it| it.0).chain(REFUSED.iter().map(|it| it.0));
    let gates = [EXEC_PROBE_TIMEOUT, SHORT_BACKOFF, PROVIDER_TOKENS].into_iter().chain(listed);
    gates.map(|gate| gate.0).chain(ACCEPTED.split_whitespace())
}
