//! The defaults that the API server would give a pod.
//!
//! They are part of what a UID is made from, so a change here restarts static pods at an upgrade.
//! Apply any new default after the UID is taken.

use serde_json::{Value, json};

use super::fields::{each, fill};

pub(super) fn apply(pod: &mut Value) {
    each(pod, "metadata", &mut |_, metadata| fill(metadata, "namespace", "default"));
    each(pod, "spec", &mut |_, spec| {
        fill(spec, "dnsPolicy", "ClusterFirst");
        fill(spec, "enableServiceLinks", true);
        fill(spec, "restartPolicy", "Always");
        fill(spec, "schedulerName", "default-scheduler");
        fill(spec, "securityContext", json!({}));
        fill(spec, "terminationGracePeriodSeconds", 30);
    });
    each(pod, "spec.CONTAINER", &mut |_, container| {
        let policy = pull_policy(container["image"].as_str().unwrap_or_default());
        fill(container, "imagePullPolicy", policy);
        fill(container, "terminationMessagePath", "/dev/termination-log");
        fill(container, "terminationMessagePolicy", "File");
    });
    each(pod, "spec.CONTAINER.resources", &mut |_, resources| {
        for (name, limit) in resources["limits"].as_object().cloned().unwrap_or_default() {
            fill(resources, "requests", json!({}));
            fill(&mut resources["requests"], &name, limit);
        }
    });
    let uses_host_network = pod["spec"]["hostNetwork"] == true;
    each(pod, "spec.CONTAINER.ports", &mut |_, port| {
        fill(port, "protocol", "TCP");
        if uses_host_network {
            fill_number(port, "hostPort", port["containerPort"].as_i64().unwrap_or_default());
        }
    });
    each(pod, "spec.CONTAINER.PROBE", &mut |_, probe| {
        fill_number(probe, "timeoutSeconds", 1);
        fill_number(probe, "periodSeconds", 10);
        fill_number(probe, "successThreshold", 1);
        fill_number(probe, "failureThreshold", 3);
    });
    for http_get in ["spec.CONTAINER.PROBE.httpGet", "spec.CONTAINER.lifecycle.*.httpGet"] {
        each(pod, http_get, &mut |_, request| {
            fill(request, "path", "/");
            fill(request, "scheme", "HTTP");
        });
    }
    for field_ref in [
        "spec.CONTAINER.env.valueFrom.fieldRef",
        "spec.volumes.downwardAPI.items.fieldRef",
        "spec.volumes.projected.sources.downwardAPI.items.fieldRef",
    ] {
        each(pod, field_ref, &mut |_, reference| fill(reference, "apiVersion", "v1"));
    }
    each(pod, "spec.volumes", &mut |_, volume| {
        if volume.as_object().is_some_and(|fields| fields.keys().all(|field| field == "name")) {
            fill(volume, "emptyDir", json!({}));
        }
    });
    each(pod, "spec.volumes.hostPath", &mut |_, host_path| fill(host_path, "type", ""));
    each(pod, "spec.volumes.downwardAPI|projected", &mut |_, it| fill(it, "defaultMode", 0o644));
}

/// For the numbers whose zero means that they are unset.
fn fill_number(object: &mut Value, name: &str, number: i64) {
    if object[name] == 0 {
        object[name] = number.into();
    }
    fill(object, name, number);
}

fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let last_part = name.rsplit('/').next().unwrap_or_default();
    match last_part.split_once(':') {
        Some((_, "latest")) => "Always",
        None if digest.is_empty() => "Always",
        _ => "IfNotPresent",
    }
}
