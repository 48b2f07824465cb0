//! A pod's containers of all four roles, as one list.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{Container, EphemeralContainer, LifecycleHandler, Pod};

use crate::pod::{PodExt, is_sidecar, items};

/// When a container runs, in the life of its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// To its end, before the regular ones.
    Init,
    /// From before the regular ones until after them.
    Sidecar,
    /// For as long as the pod does its work.
    Regular,
    /// Once, on request, for debugging.
    Ephemeral,
}

/// Every container, in the order of starting.
pub fn with_roles(pod: &Pod) -> impl Iterator<Item = (Role, Cow<'_, Container>)> {
    let init_role = |container| if is_sidecar(container) { Role::Sidecar } else { Role::Init };
    let init = pod
        .init_containers()
        .iter()
        .map(move |container| (init_role(container), Cow::Borrowed(container)));
    let regular =
        pod.spec().containers.iter().map(|container| (Role::Regular, Cow::Borrowed(container)));
    let ephemeral = items(&pod.spec().ephemeral_containers).iter();
    init.chain(regular)
        .chain(ephemeral.map(|container| (Role::Ephemeral, Cow::Owned(from_ephemeral(container)))))
}

/// The container of this name.
pub fn find<'a>(pod: &'a Pod, name: &str) -> Option<(Role, Cow<'a, Container>)> {
    with_roles(pod).find(|(_, container)| container.name == name)
}

/// How an event names a container.
pub fn field_path(pod: &Pod, name: &str) -> String {
    let list = match find(pod, name) {
        Some((Role::Init | Role::Sidecar, _)) => "initContainers",
        Some((Role::Ephemeral, _)) => "ephemeralContainers",
        Some((Role::Regular, _)) | None => "containers",
    };
    format!("spec.{list}{{{name}}}")
}

/// The container's postStart hook.
pub fn post_start(container: &Container) -> Option<&LifecycleHandler> {
    container.lifecycle.as_ref()?.post_start.as_ref()
}

/// The container's preStop hook.
pub fn pre_stop(container: &Container) -> Option<&LifecycleHandler> {
    container.lifecycle.as_ref()?.pre_stop.as_ref()
}

/// The API allows an ephemeral container no ports, probes, hooks or resources.
fn from_ephemeral(ephemeral: &EphemeralContainer) -> Container {
    let ephemeral = ephemeral.clone();
    Container {
        name: ephemeral.name,
        image: ephemeral.image,
        image_pull_policy: ephemeral.image_pull_policy,
        command: ephemeral.command,
        args: ephemeral.args,
        working_dir: ephemeral.working_dir,
        env: ephemeral.env,
        env_from: ephemeral.env_from,
        volume_mounts: ephemeral.volume_mounts,
        security_context: ephemeral.security_context,
        stdin: ephemeral.stdin,
        stdin_once: ephemeral.stdin_once,
        tty: ephemeral.tty,
        termination_message_path: ephemeral.termination_message_path,
        termination_message_policy: ephemeral.termination_message_policy,
        ..Container::default()
    }
}
