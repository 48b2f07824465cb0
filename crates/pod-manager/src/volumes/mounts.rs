//! A container's `volumeMounts`, as paths on the node.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Container, Pod, VolumeMount};

use super::{
    Volumes,
    disk::in_turn,
    paths::SUB_PATHS,
    plan::Ready,
    sub_path::{self, has_backsteps},
};
use crate::{
    env::{Environment, expand},
    pod::{PodExt, items, text},
    runtime::{Mount, Propagation},
};

/// Linux's `PATH_MAX`.
const MAX_SUB_PATH: usize = 4096;

impl Volumes {
    /// The container's mounts, with each subPath resolved afresh. Call it after a `sync` that
    /// succeeded. The error is the message of a `CreateContainerConfigError`.
    pub(crate) async fn mounts(
        &self,
        pod: &Arc<Pod>,
        container: &Container,
        env: &Environment,
    ) -> Result<Vec<Mount>, String> {
        let pod_dir = self.config.pod_dir(pod.uid());
        let mut mounts = Vec::new();
        let mut binds = Vec::new();
        for (index, wanted) in items(&container.volume_mounts).iter().enumerate() {
            let (name, container) = (&wanted.name, &container.name);
            let volume = self.ready().get(name).cloned().ok_or_else(|| {
                format!("cannot find volume {name:?} to mount into container {container:?}")
            })?;
            let mut mount = whole_volume(wanted, &volume)?;
            if let Some(sub_path) = sub_path_of(wanted, env)? {
                let of_container = pod_dir.join(SUB_PATHS).join(&volume.name).join(container);
                mount.host_path = of_container.join(index.to_string());
                binds.push(Bind {
                    volume: volume.path,
                    sub_path,
                    target: mount.host_path.clone(),
                    subject: format!("volumeMount {name:?} of container {container:?}"),
                });
            }
            mounts.push(mount);
        }
        if !binds.is_empty() {
            in_turn(pod_dir, move |_| binds.iter().try_for_each(Bind::make)).await?;
        }
        Ok(mounts)
    }
}

struct Bind {
    volume: PathBuf,
    sub_path: PathBuf,
    target: PathBuf,
    subject: String,
}

impl Bind {
    fn make(&self) -> Result<(), String> {
        let Self { volume, sub_path, target, subject } = self;
        let (step, error) = match sub_path::bind(volume, sub_path, target) {
            Ok(()) => return Ok(()),
            Err(sub_path::Error::Volume(message)) => return Err(message),
            Err(sub_path::Error::Create(error)) => ("create subPath directory", error),
            Err(sub_path::Error::Prepare(error)) => ("prepare subPath", error),
        };
        // The cause may tell of the node's files, so it is for the log alone.
        tracing::warn!(?target, %error, "failed to {step}");
        Err(format!("failed to {step} for {subject}"))
    }
}

fn whole_volume(wanted: &VolumeMount, volume: &Ready) -> Result<Mount, String> {
    let propagation = match wanted.mount_propagation.as_deref() {
        None | Some("None") => Propagation::None,
        Some("HostToContainer") => Propagation::HostToContainer,
        Some("Bidirectional") => Propagation::Bidirectional,
        Some(mode) => return Err(format!("invalid MountPropagation mode: {mode:?}")),
    };
    let root = if wanted.mount_path.starts_with('/') { "" } else { "/" };
    let recursive_read_only = text(&wanted.recursive_read_only) == "Enabled";
    Ok(Mount {
        host_path: volume.path.clone(),
        container_path: format!("{root}{}", wanted.mount_path),
        read_only: volume.read_only || recursive_read_only || wanted.read_only == Some(true),
        recursive_read_only,
        selinux_relabel: volume.selinux_relabel,
        propagation,
    })
}

fn sub_path_of(mount: &VolumeMount, env: &Environment) -> Result<Option<PathBuf>, String> {
    // Messages quote what was written, since its expansion may come from a Secret.
    let (written, path) = match text(&mount.sub_path_expr) {
        "" => (text(&mount.sub_path), text(&mount.sub_path).to_owned()),
        expression => (expression, expand_strictly(expression, env)?),
    };
    if path.starts_with('/') {
        Err(format!("error SubPath `{written}` must not be an absolute path"))
    } else if has_backsteps(path.as_ref()) {
        Err(format!("unable to provision SubPath `{written}`: must not contain '..'"))
    } else {
        Ok((!path.is_empty()).then(|| path.into()))
    }
}

/// An unset or empty variable is an error, or the container would get more of the volume than meant.
fn expand_strictly(expression: &str, env: &Environment) -> Result<String, String> {
    let mut missing = BTreeSet::new();
    let mut path = String::new();
    let lookup = |name| {
        let value = env.get(name).filter(|value| !value.is_empty());
        if value.is_none() {
            missing.insert(name);
        }
        value
    };
    for piece in expand::pieces(expression, lookup) {
        if path.len() + piece.len() > MAX_SUB_PATH {
            return Err(format!("subPathExpr expands to more than {MAX_SUB_PATH} bytes"));
        }
        path += piece;
    }
    if missing.is_empty() {
        Ok(path)
    } else {
        Err(format!("missing value for {}", Vec::from_iter(missing).join(", ")))
    }
}

/// The `volumeMounts` of each container, the ephemeral ones included.
pub(super) fn by_container(pod: &Pod) -> impl Iterator<Item = &[VolumeMount]> {
    let ephemeral = items(&pod.spec().ephemeral_containers).iter();
    (pod.all_containers().map(|container| items(&container.volume_mounts)))
        .chain(ephemeral.map(|container| items(&container.volume_mounts)))
}

/// Where containers mount something else directly inside `volume`, relative to its root.
pub(super) fn nested_mount_points<'a>(pod: &'a Pod, volume: &str) -> Vec<&'a Path> {
    let path = |mount: &'a VolumeMount| Path::new(mount.mount_path.trim_start_matches('/'));
    let mut points = Vec::new();
    for mounts in by_container(pod) {
        for inner in mounts.iter().map(path).filter(|inner| !has_backsteps(inner)) {
            let around = mounts.iter().filter(|outer| path(outer) != inner);
            let nearest = around
                .filter_map(|outer| Some((outer, inner.strip_prefix(path(outer)).ok()?)))
                .min_by_key(|(_, relative)| relative.as_os_str().len());
            points.extend(nearest.filter(|(outer, _)| outer.name == volume).map(|(_, at)| at));
        }
    }
    points
}
