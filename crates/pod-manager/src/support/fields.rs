//! How this node treats each field of a pod's spec. `docs/reference/compatibility.md` shows the same table.

use Support::{ByRuntime, Checked, Nested, NoEffect, NotOurs, Supported};
use serde_json::Value;

/// One of the API's object types.
pub(super) struct Kind {
    #[cfg_attr(not(test), expect(dead_code, reason = "it heads a table in the docs"))]
    pub(super) name: &'static str,
    pub(super) fields: &'static [(&'static str, Support)],
}

pub(super) enum Support {
    Supported,
    /// It needs a [`Feature`](crate::runtime::Feature) of the runtime.
    ByRuntime,
    /// It is treated as the first says, if the function knows its value. A newer API may have more.
    Checked(
        #[cfg_attr(not(test), expect(dead_code, reason = "it is for the docs"))] &'static Support,
        fn(&Value) -> bool,
    ),
    /// It holds objects with a table of their own.
    Nested(&'static Kind),
    /// The API server, the scheduler or a controller acts on it.
    NotOurs,
    /// It is harmless to pass over, for the reason given.
    NoEffect(#[cfg_attr(not(test), expect(dead_code, reason = "it is for the docs"))] &'static str),
}

pub(super) static POD_SPEC: Kind = Kind {
    name: "PodSpec",
    fields: &[
        ("activeDeadlineSeconds", Supported),
        ("affinity", Supported),
        ("automountServiceAccountToken", NotOurs),
        ("containers", Nested(&CONTAINER)),
        ("dnsConfig", Supported),
        ("dnsPolicy", Supported),
        ("enableServiceLinks", Supported),
        ("ephemeralContainers", Nested(&CONTAINER)),
        ("evictionResponders", NotOurs),
        ("hostAliases", Supported),
        ("hostIPC", Supported),
        ("hostNetwork", Supported),
        ("hostPID", Supported),
        ("hostUsers", ByRuntime),
        ("hostname", Supported),
        ("hostnameOverride", Supported),
        ("imagePullSecrets", Supported),
        ("initContainers", Nested(&CONTAINER)),
        ("nodeName", Supported),
        ("nodeSelector", Supported),
        ("os", Supported),
        ("overhead", Supported),
        ("preemptionPolicy", NotOurs),
        ("priority", NotOurs),
        ("priorityClassName", NotOurs),
        ("readinessGates", Supported),
        ("resourceClaims", Supported),
        ("resources", Nested(&RESOURCES)),
        ("restartPolicy", Supported),
        ("runtimeClassName", Supported),
        ("schedulerName", NotOurs),
        ("schedulingGates", NotOurs),
        ("schedulingGroup", NotOurs),
        ("securityContext", Nested(&POD_SECURITY)),
        ("serviceAccount", NotOurs),
        ("serviceAccountName", Supported),
        ("setHostnameAsFQDN", Supported),
        ("shareProcessNamespace", Supported),
        ("subdomain", Supported),
        ("terminationGracePeriodSeconds", Supported),
        ("tolerations", Supported),
        ("topologySpreadConstraints", NotOurs),
        ("volumes", Supported),
    ],
};

static CONTAINER: Kind = Kind {
    name: "Container",
    fields: &[
        ("args", Supported),
        ("command", Supported),
        ("env", Nested(&ENV_VAR)),
        ("envFrom", Supported),
        ("image", Supported),
        ("imagePullPolicy", Supported),
        ("lifecycle", Nested(&LIFECYCLE)),
        ("livenessProbe", Nested(&PROBE)),
        ("name", Supported),
        ("ports", Supported),
        ("readinessProbe", Nested(&PROBE)),
        ("resizePolicy", Supported),
        ("resources", Nested(&RESOURCES)),
        ("restartPolicy", Checked(&Supported, |it| is_among(it, "Always OnFailure Never"))),
        ("restartPolicyRules", Checked(&Supported, are_known_rules)),
        ("securityContext", Nested(&SECURITY)),
        ("startupProbe", Nested(&PROBE)),
        ("stdin", Supported),
        ("stdinOnce", Supported),
        ("targetContainerName", Supported),
        ("terminationMessagePath", Supported),
        ("terminationMessagePolicy", Supported),
        ("tty", Supported),
        ("volumeDevices", Supported),
        ("volumeMounts", Nested(&VOLUME_MOUNT)),
        ("workingDir", Supported),
    ],
};

static POD_SECURITY: Kind = Kind {
    name: "PodSecurityContext",
    fields: &[
        ("appArmorProfile", Supported),
        ("fsGroup", Supported),
        ("fsGroupChangePolicy", Supported),
        ("runAsGroup", Supported),
        ("runAsNonRoot", Supported),
        ("runAsUser", Supported),
        ("seLinuxChangePolicy", Supported),
        ("seLinuxOptions", Supported),
        ("seccompProfile", Supported),
        ("supplementalGroups", Supported),
        ("supplementalGroupsPolicy", Supported),
        ("sysctls", Supported),
        ("windowsOptions", NoEffect("it is for Windows nodes")),
    ],
};

static SECURITY: Kind = Kind {
    name: "SecurityContext",
    fields: &[
        ("allowPrivilegeEscalation", Supported),
        ("appArmorProfile", Supported),
        ("capabilities", Supported),
        ("privileged", Supported),
        ("procMount", Supported),
        ("readOnlyRootFilesystem", Supported),
        ("runAsGroup", Supported),
        ("runAsNonRoot", Supported),
        ("runAsUser", Supported),
        ("seLinuxOptions", Supported),
        ("seccompProfile", Supported),
        ("windowsOptions", NoEffect("it is for Windows nodes")),
    ],
};

static RESOURCES: Kind = Kind {
    name: "ResourceRequirements",
    fields: &[("claims", Supported), ("limits", Supported), ("requests", Supported)],
};

static ENV_VAR: Kind = Kind {
    name: "EnvVar",
    fields: &[("name", Supported), ("value", Supported), ("valueFrom", Nested(&ENV_SOURCE))],
};

static ENV_SOURCE: Kind = Kind {
    name: "EnvVarSource",
    fields: &[
        ("configMapKeyRef", Supported),
        ("fieldRef", Supported),
        ("fileKeyRef", Supported),
        ("resourceFieldRef", Supported),
        ("secretKeyRef", Supported),
    ],
};

static VOLUME_MOUNT: Kind = Kind {
    name: "VolumeMount",
    fields: &[
        ("bindMountOptions", Checked(&ByRuntime, |it| is_among(it, "nodev noexec nosuid"))),
        ("mountPath", Supported),
        ("mountPropagation", Supported),
        ("name", Supported),
        ("readOnly", Supported),
        ("recursiveReadOnly", Supported),
        ("subPath", Supported),
        ("subPathExpr", Supported),
    ],
};

static LIFECYCLE: Kind = Kind {
    name: "Lifecycle",
    fields: &[("postStart", Nested(&HOOK)), ("preStop", Nested(&HOOK)), ("stopSignal", ByRuntime)],
};

static HOOK: Kind = Kind {
    name: "LifecycleHandler",
    fields: &[
        ("exec", Supported),
        ("httpGet", Nested(&HTTP_GET)),
        ("sleep", Supported),
        ("tcpSocket", NoEffect("the hook fails, as it does under the kubelet")),
    ],
};

static PROBE: Kind = Kind {
    name: "Probe",
    fields: &[
        ("exec", Supported),
        ("failureThreshold", Supported),
        ("grpc", Nested(&GRPC)),
        ("httpGet", Nested(&HTTP_GET)),
        ("initialDelaySeconds", Supported),
        ("periodSeconds", Supported),
        ("successThreshold", Supported),
        ("tcpSocket", Supported),
        ("terminationGracePeriodSeconds", Supported),
        ("timeoutSeconds", Supported),
    ],
};

static HTTP_GET: Kind = Kind {
    name: "HTTPGetAction",
    fields: &[
        ("host", Supported),
        ("httpHeaders", Supported),
        ("path", Supported),
        ("port", Supported),
        ("protocol", Checked(&Supported, |it| is_among(it, "HTTP1 HTTP2"))),
        ("scheme", Supported),
    ],
};

static GRPC: Kind = Kind {
    name: "GRPCAction",
    fields: &[
        ("mode", Checked(&Supported, |it| is_among(it, "Plaintext TLS"))),
        ("port", Supported),
        ("service", Supported),
    ],
};

/// Whether a value, or each in a list, is one of these words.
fn is_among(value: &Value, words: &str) -> bool {
    match value {
        Value::Array(list) => list.iter().all(|item| is_among(item, words)),
        _ => words.split(' ').any(|word| value == word),
    }
}

fn are_known_rules(rules: &Value) -> bool {
    rules.as_array().into_iter().flatten().all(|rule| {
        let [action, operator] = [&rule["action"], &rule["exitCodes"]["operator"]]
            .map(|word| word.as_str().unwrap_or_default());
        podwright_core::restart::Rule::new(action, operator, &[]).is_some()
    })
}
