//! The labels and annotations on sandboxes and containers: the kubelet's, and three of our own.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_runtime::{ContainerSpec, SandboxSpec};
use serde::Serialize;

pub(crate) const POD_UID: &str = "io.kubernetes.pod.uid";
pub(crate) const SOURCE: &str = "kubernetes.io/config.source";
pub(crate) const GRACE: &str = "io.kubernetes.pod.terminationGracePeriod";
pub(crate) const PRE_STOP: &str = "io.kubernetes.container.preStopHandler";
pub(crate) const TERMINATION_MESSAGE_PATH: &str = "io.kubernetes.container.terminationMessagePath";
pub(crate) const SPEC_IMAGE: &str = "podwright.io/image";
pub(crate) const CRASH_STREAK: &str = "podwright.io/crash-streak";
pub(crate) const ROUND: &str = "podwright.io/round";
const VOLUME_IMAGES: &str = "podwright.io/volume-images";

pub(crate) type Labels = BTreeMap<String, String>;

fn present<const N: usize>(
    pairs: [(&str, Option<String>); N],
) -> impl Iterator<Item = (String, String)> {
    pairs.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)))
}

fn identity(pod: &Pod) -> impl Iterator<Item = (String, String)> {
    present([
        ("io.kubernetes.pod.name", pod.metadata.name.clone()),
        ("io.kubernetes.pod.namespace", pod.metadata.namespace.clone()),
        (POD_UID, pod.metadata.uid.clone()),
    ])
}

/// Ours come last, so that a pod cannot pose as another.
pub(crate) fn of_sandbox(pod: &Pod) -> Labels {
    pod.metadata.labels.clone().into_iter().flatten().chain(identity(pod)).collect()
}

pub(crate) fn sandbox_annotations(sandbox: &SandboxSpec) -> Labels {
    let mut annotations = sandbox.pod.metadata.annotations.clone().unwrap_or_default();
    annotations.insert(SOURCE.into(), sandbox.source.as_str().into());
    annotations
}

pub(crate) fn of_container(pod: &Pod, container: &Container) -> Labels {
    identity(pod).chain([("io.kubernetes.container.name".into(), container.name.clone())]).collect()
}

pub(crate) fn container_annotations(pod: &Pod, spec: &ContainerSpec) -> Labels {
    let container = &spec.container;
    let grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    present([
        ("io.kubernetes.container.hash", Some(format!("{:x}", hash(container)))),
        ("io.kubernetes.container.restartCount", Some(spec.attempt.to_string())),
        ("io.kubernetes.container.ports", json(container.ports.as_ref())),
        (
            "io.kubernetes.container.terminationMessagePolicy",
            container.termination_message_policy.clone(),
        ),
        (TERMINATION_MESSAGE_PATH, container.termination_message_path.clone()),
        (PRE_STOP, json(container.lifecycle.as_ref().and_then(|it| it.pre_stop.as_ref()))),
        (GRACE, grace.map(|seconds| seconds.to_string())),
        (SPEC_IMAGE, container.image.clone()),
        (CRASH_STREAK, Some(spec.crash_streak.to_string())),
        (VOLUME_IMAGES, json(Some(&spec.volume_images()).filter(|it| !it.is_empty()))),
        (ROUND, (spec.round > 0).then(|| spec.round.to_string())),
    ])
    .collect()
}

pub(crate) fn volume_images(annotations: &Labels) -> BTreeMap<String, String> {
    annotations.get(VOLUME_IMAGES).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default()
}

fn json(value: Option<&impl Serialize>) -> Option<String> {
    serde_json::to_string(value?).ok()
}

/// The hash by which a kubelet of 1.31 or later decides not to restart a container: FNV-1a over
/// Go's debug print of the bytes of `{"image":…,"name":…}`. We write it and never read it.
fn hash(container: &Container) -> u32 {
    let fields = serde_json::json!({"image": container.image.as_deref().unwrap_or_default(), "name": container.name});
    let bytes: Vec<_> = fields.to_string().bytes().map(|byte| byte.to_string()).collect();
    let printed = format!("([]uint8)[{}]", bytes.join(" "));
    podwright_core::hash::fnv1a(printed.bytes())
}
