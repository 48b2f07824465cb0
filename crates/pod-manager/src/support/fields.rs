//! How this node treats each field of a pod's spec. `docs/reference/compatibility.md` shows the same table.

use Support::{Nested, NoEffect, NotOurs, Refused, RefusedIf, Supported};
use podwright_core::quantity;
use serde_json::Value;

/// One of the API's object types.
pub(super) struct Kind {
    #[cfg_attr(not(test), expect(dead_code, reason = "it heads a table in the docs"))]
    pub(super) name: &'static str,
    pub(super) fields: &'static [(&'static str, Support)],
}

pub(super) enum Support {
    Supported,
    /// It holds objects with a table of their own.
    Nested(&'static Kind),
    /// The API server, the scheduler or a controller acts on it.
    NotOurs,
    /// It is harmless to pass over, for the reason given.
    NoEffect(#[cfg_attr(not(test), expect(dead_code, reason = "it is for the docs"))] &'static str),
    /// It asks for the feature named.
    Refused(&'static str),
    /// It asks for the feature named if the function says so of its value and path.
    RefusedIf(&'static str, fn(&Value, &str) -> bool),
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
        ("hostUsers", RefusedIf("user namespaces", |value, _| *value == false)),
        ("hostname", Supported),
        ("hostnameOverride", Supported),
        ("imagePullSecrets", Supported),
        ("initContainers", Nested(&CONTAINER)),
        ("nodeName", Supported),
        ("nodeSelector", Supported),
        ("os", Supported),
        ("overhead", RefusedIf("huge pages", has_huge_pages)),
        ("preemptionPolicy", NotOurs),
        ("priority", NotOurs),
        ("priorityClassName", NotOurs),
        ("readinessGates", Supported),
        ("resourceClaims", Refused("dynamic resource allocation")),
        ("resources", Refused("pod-level resources")),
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
        ("resizePolicy", NoEffect("running containers are not resized")),
        ("resources", Nested(&RESOURCES)),
        (
            "restartPolicy",
            RefusedIf(
                "a container's own restart policy, other than a sidecar's",
                is_not_sidecar_policy,
            ),
        ),
        ("restartPolicyRules", Refused("restart rules")),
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
    fields: &[
        ("claims", Refused("dynamic resource allocation")),
        ("limits", RefusedIf("huge pages", has_huge_pages)),
        ("requests", RefusedIf("huge pages", has_huge_pages)),
    ],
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
        ("fileKeyRef", Refused("variables from files")),
        ("resourceFieldRef", Supported),
        ("secretKeyRef", Supported),
    ],
};

static VOLUME_MOUNT: Kind = Kind {
    name: "VolumeMount",
    fields: &[
        ("bindMountOptions", Refused("bind mount options")),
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
    fields: &[
        ("postStart", Nested(&HOOK)),
        ("preStop", Nested(&HOOK)),
        ("stopSignal", Refused("a stop signal other than the image's")),
    ],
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
        ("protocol", RefusedIf("probes and hooks over HTTP/2", |value, _| *value != "HTTP1")),
        ("scheme", Supported),
    ],
};

static GRPC: Kind = Kind {
    name: "GRPCAction",
    fields: &[
        ("mode", RefusedIf("gRPC probes over TLS", |value, _| *value != "Plaintext")),
        ("port", Supported),
        ("service", Supported),
    ],
};

fn has_huge_pages(resources: &Value, _path: &str) -> bool {
    resources.as_object().into_iter().flatten().any(|(name, amount)| {
        name.starts_with("hugepages-") && amount.as_str().map(quantity::value) != Some(Ok(0))
    })
}

fn is_not_sidecar_policy(policy: &Value, path: &str) -> bool {
    *policy != "Always" || !path.starts_with("spec.initContainers[")
}
