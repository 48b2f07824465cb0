//! What makes a marker invalid.

use k8s_openapi::{api::core::v1::Probe, apimachinery::pkg::util::intstr::IntOrString};

use super::{
    managed,
    spec::{MarkerProbe, Policy},
};
use crate::{
    FieldError,
    labels::{is_name, label, qualified},
};

const MAX_PROBES: usize = 16;
/// What is written is recorded in an annotation too, and a pod's annotations may total 256 KiB.
const MAX_POLICY_BYTES: usize = 4096;
/// Each pod that is probed has a copy.
const MAX_PROBE_BYTES: usize = 8192;
/// A probe holds one of the node's few slots for this long.
const MAX_TIMEOUT_SECONDS: i32 = 60;

/// `deploy/markers/policy.yaml` has the same list.
pub(super) const KUBELET_CONDITIONS: [&str; 9] = [
    "AllContainersRestarting",
    "ContainersReady",
    "DisruptionTarget",
    "Initialized",
    "PodReadyToStartContainers",
    "PodResizeInProgress",
    "PodResizePending",
    "PodScheduled",
    "Ready",
];

/// Annotations with rules of their own. One that the API server refuses would hold up the marks of
/// every other marker on the pod, since all go in one request.
const RESERVED_PREFIXES: [&str; 5] = [
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "kubernetes.io/config.",
    "scheduler.alpha.kubernetes.io/tolerations",
    "seccomp.security.alpha.kubernetes.io/",
];
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

type Checked = Result<(), FieldError>;

macro_rules! require {
    ($holds:expr, $path:literal, $message:literal) => {
        match $holds {
            true => {}
            false => return Err(FieldError::new(format!($path), format!($message))),
        }
    };
}

pub(super) fn probes(probes: &[MarkerProbe]) -> Checked {
    require!(
        (1..=MAX_PROBES).contains(&probes.len()),
        "spec.probes",
        "must have 1 to {MAX_PROBES}"
    );
    probes.iter().enumerate().try_for_each(|(index, probe)| {
        marker_probe(probe, &probes[..index])
            .map_err(|error| error.within(&format!("spec.probes[{index}]")))
    })
}

fn marker_probe(it: &MarkerProbe, earlier: &[MarkerProbe]) -> Checked {
    require!((1..=253).contains(&it.name.len()), "name", "must be 1 to 253 bytes");
    require!(earlier.iter().all(|other| other.name != it.name), "name", "is used twice");
    require!(is_name(&it.container_name), "containerName", "is not the name of a container");
    probe(&it.probe).map_err(|error| error.within("probe"))?;

    let condition = it.pod_condition_type.as_str();
    if !condition.is_empty() {
        qualified(condition).map_err(|error| FieldError::new("podConditionType", error))?;
        let is_the_kubelets = KUBELET_CONDITIONS.contains(&condition);
        require!(!is_the_kubelets, "podConditionType", "{condition} belongs to the kubelet");
        let is_taken = earlier.iter().any(|other| other.pod_condition_type == condition);
        require!(!is_taken, "podConditionType", "{condition} is used twice");
    }
    it.marker_policy.iter().enumerate().try_for_each(|(index, one)| {
        policy(one, &it.marker_policy[..index])
            .map_err(|error| error.within(&format!("markerPolicy[{index}]")))
    })
}

fn probe(probe: &Probe) -> Checked {
    let Probe { exec, http_get, tcp_socket, grpc, .. } = probe;
    let handlers = [exec.is_some(), http_get.is_some(), tcp_socket.is_some(), grpc.is_some()];
    let count = handlers.into_iter().filter(|given| *given).count();
    require!(count == 1, "", "must have exactly one of exec, httpGet, tcpSocket and grpc");
    let is_small = serde_json::to_vec(probe).is_ok_and(|json| json.len() <= MAX_PROBE_BYTES);
    require!(is_small, "", "has more than {MAX_PROBE_BYTES} bytes");
    if let Some(exec) = exec {
        require!(
            exec.command.as_ref().is_some_and(|it| !it.is_empty()),
            "exec.command",
            "is empty"
        );
    }
    if let Some(get) = http_get {
        address("httpGet", get.host.as_deref(), &get.port)?;
        let is_known = matches!(get.scheme.as_deref(), None | Some("" | "HTTP" | "HTTPS"));
        require!(is_known, "httpGet.scheme", "must be HTTP or HTTPS");
        for (index, header) in get.http_headers.iter().flatten().enumerate() {
            let is_valid = http::HeaderName::try_from(&header.name).is_ok()
                && http::HeaderValue::from_bytes(header.value.as_bytes()).is_ok();
            require!(is_valid, "httpGet.httpHeaders[{index}]", "is not an HTTP header");
        }
    }
    if let Some(tcp) = tcp_socket {
        address("tcpSocket", tcp.host.as_deref(), &tcp.port)?;
    }
    if let Some(grpc) = grpc {
        address("grpc", None, &IntOrString::Int(grpc.port))?;
    }
    for (field, value) in [
        ("initialDelaySeconds", probe.initial_delay_seconds),
        ("timeoutSeconds", probe.timeout_seconds),
        ("periodSeconds", probe.period_seconds),
        ("successThreshold", probe.success_threshold),
        ("failureThreshold", probe.failure_threshold),
    ] {
        require!(value.unwrap_or(0) >= 0, "{field}", "must not be negative");
    }
    let is_short = probe.timeout_seconds.unwrap_or(0) <= MAX_TIMEOUT_SECONDS;
    require!(is_short, "timeoutSeconds", "must be at most {MAX_TIMEOUT_SECONDS}");
    let grace = probe.termination_grace_period_seconds;
    require!(grace.is_none(), "terminationGracePeriodSeconds", "a marker never stops a container");
    Ok(())
}

fn address(handler: &str, host: Option<&str>, port: &IntOrString) -> Checked {
    require!(
        host.is_none_or(str::is_empty),
        "{handler}.host",
        "probes go to the pod's own IP only"
    );
    let is_port = match port {
        IntOrString::Int(number) => (1..=65535).contains(number),
        IntOrString::String(name) => is_name(name),
    };
    require!(is_port, "{handler}.port", "must be from 1 to 65535, or a port's name");
    Ok(())
}

fn policy(it: &Policy, earlier: &[Policy]) -> Checked {
    require!(earlier.iter().all(|other| other.state != it.state), "state", "is used twice");
    let pairs = it.labels.iter().chain(&it.annotations);
    let bytes: usize = pairs.map(|(key, value)| key.len() + value.len()).sum();
    require!(bytes > 0, "", "has no labels and no annotations");
    require!(bytes <= MAX_POLICY_BYTES, "", "has more than {MAX_POLICY_BYTES} bytes to write");
    for (key, value) in &it.labels {
        label(key, value).map_err(|error| FieldError::new("labels", error))?;
    }
    for (key, value) in &it.annotations {
        annotation(key, value).map_err(|error| error.within("annotations"))?;
    }
    Ok(())
}

fn annotation(key: &str, value: &str) -> Checked {
    // Unlike a label's, an annotation's prefix may have capitals.
    qualified(&key.to_ascii_lowercase()).map_err(|error| FieldError::new("", error))?;
    let is_reserved =
        key == managed::ANNOTATION || RESERVED_PREFIXES.iter().any(|it| key.starts_with(it));
    require!(!is_reserved, "", "{key} is reserved");
    if key == DELETION_COST {
        let is_plain = value == "0" || !value.starts_with(['+', '0']);
        require!(
            is_plain && value.parse::<i32>().is_ok(),
            "",
            "{key} must be a 32-bit integer, with no leading '+' or zero"
        );
    }
    Ok(())
}
