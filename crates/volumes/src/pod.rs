//! What a pod says of its volumes: who owns their files, and who mounts them.

use std::{fs::Metadata, os::unix::fs::MetadataExt};

use k8s_openapi::api::core::v1::{Container, Pod, VolumeMount};
use podwright_core::pod::{PodExt, items};

use crate::tree::SET_GID;

pub(crate) fn fs_group(pod: &Pod) -> Option<u32> {
    id(pod.spec().security_context.as_ref()?.fs_group?)
}

/// The user that all containers are told to run as, if there is one.
pub(crate) fn fs_user(pod: &Pod) -> Option<u32> {
    let of_pod = pod.spec().security_context.as_ref().and_then(|context| context.run_as_user);
    let user = |container: &Container| {
        container.security_context.as_ref().and_then(|context| context.run_as_user).or(of_pod)
    };
    let first = user(pod.all_containers().next()?)?;
    id(first).filter(|_| pod.all_containers().all(|container| user(container) == Some(first)))
}

/// Whether a volume with this root must be given to the `fsGroup`, under `fsGroupChangePolicy`.
pub(crate) fn needs_fs_group(pod: &Pod, root: &Metadata, group: u32) -> bool {
    let (context, bits) = (pod.spec().security_context.as_ref(), SET_GID | 0o770);
    let policy = context.and_then(|context| context.fs_group_change_policy.as_deref());
    policy != Some("OnRootMismatch") || root.gid() != group || root.mode() & bits != bits
}

/// The API allows IDs from 0 to 2³¹ - 1.
fn id(number: i64) -> Option<u32> {
    i32::try_from(number).ok()?.try_into().ok()
}

/// The `volumeMounts` of each container, the ephemeral ones included.
pub(crate) fn by_container(pod: &Pod) -> impl Iterator<Item = &[VolumeMount]> {
    let ephemeral = items(&pod.spec().ephemeral_containers).iter();
    (pod.all_containers().map(|container| items(&container.volume_mounts)))
        .chain(ephemeral.map(|container| items(&container.volume_mounts)))
}

/// The names of the volumes that containers have as raw block devices.
pub(crate) fn devices(pod: &Pod) -> impl Iterator<Item = &String> {
    let ephemeral = items(&pod.spec().ephemeral_containers).iter().map(|it| &it.volume_devices);
    let lists = pod.all_containers().map(|it| &it.volume_devices).chain(ephemeral);
    lists.flat_map(items).map(|device| &device.name)
}
