//! The checks that the API server would make, as far as running a pod relies on them.

use std::collections::HashSet;

use podwright_core::names;
use serde_json::Value;

use super::{
    fields::{QUANTITIES, each, join, millis},
    problem::FieldError,
};

const API_REFERENCES: [&str; 7] = [
    "spec.serviceAccountName|serviceAccount|imagePullSecrets|resourceClaims",
    "spec.CONTAINER.envFrom.configMapRef|secretRef",
    "spec.CONTAINER.env.valueFrom.configMapKeyRef|secretKeyRef",
    "spec.volumes.configMap|secret|persistentVolumeClaim|ephemeral|csi|azureFile|glusterfs",
    "spec.volumes.*.secretRef",
    "spec.volumes.projected.sources.configMap|secret|serviceAccountToken",
    "spec.volumes.projected.sources.clusterTrustBundle|podCertificate",
];

const REQUIRED: [(&str, &str); 8] = [
    ("", "metadata spec"),
    ("metadata", "name"),
    ("spec", "containers"),
    ("spec.CONTAINER", "name image"),
    ("spec.CONTAINER.ports", "containerPort"),
    ("spec.CONTAINER.volumeMounts", "name mountPath"),
    ("spec.CONTAINER.env", "name"),
    ("spec.volumes.hostPath", "path"),
];

const CHOICES: [(&str, &str); 9] = [
    ("spec.restartPolicy", "Always, OnFailure, Never"),
    ("spec.dnsPolicy", "ClusterFirst, ClusterFirstWithHostNet, Default, None"),
    ("spec.CONTAINER.imagePullPolicy", "Always, IfNotPresent, Never"),
    ("spec.CONTAINER.terminationMessagePolicy", "File, FallbackToLogsOnError"),
    ("spec.CONTAINER.ports.protocol", "TCP, UDP, SCTP"),
    ("spec.CONTAINER.PROBE.httpGet.scheme", "HTTP, HTTPS"),
    ("spec.CONTAINER.volumeMounts.mountPropagation", "None, HostToContainer, Bidirectional"),
    ("spec.securityContext.seccompProfile|appArmorProfile.type", PROFILES),
    ("spec.CONTAINER.securityContext.seccompProfile|appArmorProfile.type", PROFILES),
];
const PROFILES: &str = "RuntimeDefault, Localhost, Unconfined";

const ANY: i64 = i32::MAX as i64;
const RANGES: [(&str, i64, i64); 8] = [
    ("spec.terminationGracePeriodSeconds", 0, ANY),
    ("spec.activeDeadlineSeconds", 1, ANY),
    ("spec.securityContext.runAsUser|runAsGroup|fsGroup|supplementalGroups", 0, ANY),
    ("spec.CONTAINER.securityContext.runAsUser|runAsGroup", 0, ANY),
    ("spec.CONTAINER.ports.containerPort", 1, 65_535),
    ("spec.CONTAINER.ports.hostPort", 0, 65_535),
    ("spec.CONTAINER.PROBE.*", 0, ANY),
    ("spec.volumes.downwardAPI|projected.defaultMode", 0, 0o777),
];

const LABEL: &str = "must be at most 63 lower-case letters, digits and '-'";

/// The first problem of a pod that has its defaults.
pub(super) fn check(pod: &mut Value, node: &str) -> Result<(), FieldError> {
    for reference in API_REFERENCES {
        let why = "a static pod cannot refer to an API object";
        require(pod, reference, why, &mut |value| value == "")?;
    }
    require(pod, "spec.ephemeralContainers", "a static pod cannot have these", &mut |_| false)?;
    for (pattern, required) in REQUIRED {
        first_problem(pod, pattern, &mut |object| {
            let missing = required.split(' ').find(|name| is_unset(&object[name]))?;
            Some(FieldError::new(missing, "is required"))
        })?;
    }
    for (pattern, choices) in CHOICES {
        let is_known = &mut |value: &Value| choices.split(", ").any(|choice| value == choice);
        require(pod, pattern, &format!("must be one of {choices}"), is_known)?;
    }
    for (pattern, least, most) in RANGES {
        let fits = &mut |value: &Value| value.as_i64().is_none_or(|n| (least..=most).contains(&n));
        require(pod, pattern, &format!("must be from {least} to {most}"), fits)?;
    }
    check_names(pod, node)?;
    check_resources(pod)?;
    check_alternatives(pod)
}

fn check_names(pod: &mut Value, node: &str) -> Result<(), FieldError> {
    let why = "must be lower-case letters, digits, '-' and '.', at most 253 with the node's name";
    require(pod, "metadata.name", why, &mut |it| {
        names::is_dns_subdomain(&format!("{}-{node}", text(it)))
    })?;
    require(pod, "metadata.namespace", LABEL, &mut |it| names::is_dns_label(text(it)))?;
    require(pod, "spec.hostname|subdomain", LABEL, &mut |it| {
        it == "" || names::is_dns_label(text(it))
    })?;
    unique_names(pod, "spec.CONTAINER")?;
    let is_trimmed = &mut |image: &Value| text(image).trim() == text(image);
    require(pod, "spec.CONTAINER.image", "must not begin or end with a space", is_trimmed)?;
    let volumes = unique_names(pod, "spec.volumes")?;
    let is_volume = &mut |name: &Value| volumes.contains(text(name));
    require(pod, "spec.CONTAINER.volumeMounts.name", "is not in spec.volumes", is_volume)?;
    let is_variable = &mut |name: &Value| {
        text(name).bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=')
    };
    require(pod, "spec.CONTAINER.env.name", "must be printable ASCII without '='", is_variable)
}

fn unique_names(pod: &mut Value, list: &str) -> Result<HashSet<String>, FieldError> {
    let mut seen = HashSet::new();
    first_problem(pod, list, &mut |item| match text(&item["name"]) {
        name if !names::is_dns_label(name) => Some(FieldError::new("name", LABEL)),
        name => (!seen.insert(name.to_owned())).then(|| FieldError::new("name", "is used twice")),
    })?;
    Ok(seen)
}

fn check_resources(pod: &mut Value) -> Result<(), FieldError> {
    for quantity in QUANTITIES {
        let why = "must be a quantity such as 500m, 2 or 128Mi";
        require(pod, quantity, why, &mut |it| millis(it).is_some_and(|millis| millis >= 0))?;
    }
    first_problem(pod, "spec.CONTAINER.resources", &mut |resources| {
        let mut limits = resources["limits"].as_object()?.iter();
        let (name, _) =
            limits.find(|(name, it)| millis(&resources["requests"][name]) > millis(it))?;
        Some(FieldError::new(join("requests", name), "must not be above the limit"))
    })
}

fn check_alternatives(pod: &mut Value) -> Result<(), FieldError> {
    for (pattern, handlers) in [
        ("spec.CONTAINER.PROBE", "exec, httpGet, tcpSocket, grpc"),
        ("spec.CONTAINER.lifecycle.postStart|preStop", "exec, httpGet, tcpSocket, sleep"),
    ] {
        let has_one =
            &mut |it: &Value| handlers.split(", ").filter_map(|name| it.get(name)).count() == 1;
        require(pod, pattern, &format!("must have exactly one of {handlers}"), has_one)?;
    }
    let has_one = &mut |volume: &Value| volume.as_object().is_some_and(|fields| fields.len() == 2);
    require(pod, "spec.volumes", "must have a name and exactly one source", has_one)?;
    require(pod, "spec.CONTAINER.env", "cannot have both value and valueFrom", &mut |variable| {
        is_unset(&variable["value"]) || is_unset(&variable["valueFrom"])
    })
}

fn require(
    pod: &mut Value,
    pattern: &str,
    otherwise: &str,
    holds: &mut dyn FnMut(&Value) -> bool,
) -> Result<(), FieldError> {
    first_problem(pod, pattern, &mut |value| {
        (!holds(value)).then(|| FieldError::new("", otherwise))
    })
}

/// `inspect` names a field by its path from the value that it is given.
fn first_problem(
    pod: &mut Value,
    pattern: &str,
    inspect: &mut dyn FnMut(&Value) -> Option<FieldError>,
) -> Result<(), FieldError> {
    let mut first = None;
    each(pod, pattern, &mut |path, value| {
        if first.is_none() {
            first = inspect(value)
                .map(|problem| FieldError { field: join(path, &problem.field), ..problem });
        }
    });
    first.map_or(Ok(()), Err)
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
