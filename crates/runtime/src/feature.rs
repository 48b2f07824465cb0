//! What a pod may ask for that only some runtimes can give.

use k8s_openapi::api::core::v1::{Container, Pod, VolumeMount};
use podwright_core::{
    containers::{self, Role},
    pod::{PodExt, items, text},
    restart, since,
};

/// Something that a runtime must say that it [supports](crate::Runtime::supports) before it is
/// given a pod that needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// It honours a sandbox's `user_namespace`, and maps the IDs of all mounts into it.
    UserNamespaces,
    /// It does so also for a pod on the host's network.
    UserNamespacesOnHostNetwork,
    /// It honours the `image` of a mount.
    ImageVolumes,
    /// It honours the `sub_path` of that image too.
    ImageVolumeSubPaths,
    /// It stops a container with its `lifecycle.stopSignal`.
    StopSignals,
    /// It applies a volume mount's `bindMountOptions`.
    BindMountOptions,
    /// It keeps each container's `round`, and reports it in the run.
    RestartAllContainers,
}

impl Feature {
    /// Each field of the pod that needs a feature, by its path.
    pub fn needed_by(pod: &Pod) -> Vec<(String, Self)> {
        let (spec, mut needs) = (pod.spec(), Vec::new());
        if spec.host_users == Some(false) {
            needs.push(("spec.hostUsers".to_owned(), Self::UserNamespaces));
            if pod.uses_host_network() {
                needs.push(("spec.hostNetwork".to_owned(), Self::UserNamespacesOnHostNetwork));
            }
        }
        let volumes = items(&spec.volumes).iter().enumerate();
        for (index, _) in volumes.filter(|(_, volume)| volume.image.is_some()) {
            needs.push((format!("spec.volumes[{index}].image"), Self::ImageVolumes));
        }
        let (init, regular) = (pod.init_containers().len(), spec.containers.len());
        for (position, (role, container)) in containers::with_roles(pod).enumerate() {
            let (list, index) = match role {
                Role::Init | Role::Sidecar => ("initContainers", position),
                Role::Regular => ("containers", position - init),
                Role::Ephemeral => ("ephemeralContainers", position - init - regular),
            };
            for (field, feature) in Self::needed_by_container(pod, &container) {
                needs.push((format!("spec.{list}[{index}].{field}"), feature));
            }
        }
        needs
    }

    /// The same for one container, by paths that start from it.
    pub fn needed_by_container(pod: &Pod, container: &Container) -> Vec<(String, Self)> {
        let mut needs = Vec::new();
        if stop_signal(container).is_some() {
            needs.push(("lifecycle.stopSignal".to_owned(), Self::StopSignals));
        }
        if restart::may_restart_all(container) {
            needs.push(("restartPolicyRules".to_owned(), Self::RestartAllContainers));
        }
        for (index, mount) in items(&container.volume_mounts).iter().enumerate() {
            let mut volumes = items(&pod.spec().volumes).iter();
            let is_image = volumes.any(|it| it.image.is_some() && it.name == mount.name);
            let is_part = |path| is_image && !text(path).is_empty();
            for (field, feature, is_needed) in [
                ("name", Self::ImageVolumes, is_image),
                ("subPath", Self::ImageVolumeSubPaths, is_part(&mount.sub_path)),
                ("subPathExpr", Self::ImageVolumeSubPaths, is_part(&mount.sub_path_expr)),
                ("bindMountOptions", Self::BindMountOptions, !bind_mount_options(mount).is_empty()),
            ] {
                needs
                    .extend(is_needed.then(|| (format!("volumeMounts[{index}].{field}"), feature)));
            }
        }
        needs
    }

    /// Why a field that needs it is refused.
    pub fn lack(self) -> String {
        let what = match self {
            Self::UserNamespaces => "user namespaces",
            Self::UserNamespacesOnHostNetwork => "user namespaces on the host's network",
            Self::ImageVolumes => "image volumes",
            Self::ImageVolumeSubPaths => "a subPath of an image volume",
            Self::StopSignals => "a stop signal other than the image's",
            Self::BindMountOptions => "bind mount options",
            Self::RestartAllContainers => "the action RestartAllContainers",
        };
        format!("this node's container runtime does not support {what}")
    }
}

/// The signal that the container asks to be stopped with, such as `SIGQUIT`.
pub fn stop_signal(container: &Container) -> Option<&str> {
    container.lifecycle.as_ref()?.stop_signal.as_deref()
}

/// Those of `noexec`, `nodev` and `nosuid` that the mount asks for.
pub fn bind_mount_options(mount: &VolumeMount) -> &[String] {
    since!(1.37, mount.bind_mount_options.as_deref()).unwrap_or_default()
}
