//! A container's `volumeMounts`, as paths on the node.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Container, Pod, VolumeMount};
use podwright_core::{
    expand,
    pod::{items, text},
};
use podwright_runtime::{Device, Mount, Propagation, Variables};

use crate::{
    disk::{At, in_turn},
    error::Error,
    manager::Volumes,
    mount::is_mounted,
    nested,
    paths::{DEVICES, SUB_PATHS, has_backsteps},
    plugin::{Ownership, Ready},
    sub_path,
    visible::{self, DATA, is_hidden, write_private},
};

/// Linux's `PATH_MAX`.
const MAX_SUB_PATH: usize = 4096;

impl Volumes {
    /// The container's mounts, with each subPath resolved afresh. Call it after a `sync` that
    /// succeeded. The error is the message of a `CreateContainerConfigError`.
    pub async fn mounts(
        &self,
        pod: &Arc<Pod>,
        container: &Container,
        env: &Variables,
    ) -> Result<Vec<Mount>, Error> {
        let pod_dir = self.pod_dir(pod);
        let mut mounts = Vec::new();
        let mut binds = Vec::new();
        let mut volumes = Vec::new();
        for (index, wanted) in items(&container.volume_mounts).iter().enumerate() {
            let (name, container) = (&wanted.name, &container.name);
            let volume = self.usable(name, container)?;
            let mut mount = whole_volume(wanted, &volume)?;
            let sub_path = sub_path_of(wanted, env)?;
            volumes.push((volume.ownership, sub_path.is_none()));
            if let Some(sub_path) = sub_path {
                let of_container = pod_dir.join(SUB_PATHS).join(&volume.name).join(container);
                mount.host_path = of_container.join(index.to_string());
                binds.push(Bind {
                    kept: volume.keeps_keys.then(|| format!("..kept_{container}_{index}").into()),
                    volume: volume.path,
                    sub_path: if volume.ownership == Ownership::Agent {
                        in_data(sub_path)
                    } else {
                        sub_path
                    },
                    target: mount.host_path.clone(),
                    subject: format!("volumeMount {name:?} of container {container:?}"),
                });
            }
            mounts.push(mount);
        }
        let points = nested::mount_points(container, &mounts, &volumes);
        if !binds.is_empty() || !points.is_empty() {
            let pod = Arc::clone(pod);
            let make = move |_: &Path| {
                binds.iter().try_for_each(Bind::make)?;
                nested::make(&points, &pod)
            };
            in_turn(pod_dir, make).await??;
        }
        Ok(mounts)
    }

    /// The container's `volumeDevices`, likewise.
    pub fn devices(&self, container: &Container) -> Result<Vec<Device>, Error> {
        let devices = items(&container.volume_devices).iter().map(|wanted| {
            let volume = self.usable(&wanted.name, &container.name)?;
            if !volume.path.ancestors().nth(2).is_some_and(|it| it.ends_with(DEVICES)) {
                return Err(Error::Invalid(format!("volume {:?} is no block device", wanted.name)));
            }
            let permissions = if volume.read_only { "r" } else { "mrw" }.into();
            Ok(Device {
                host_path: volume.path,
                container_path: wanted.device_path.clone(),
                permissions,
            })
        });
        devices.collect()
    }

    fn usable(&self, name: &str, container: &str) -> Result<Ready, Error> {
        self.ready().get(name).filter(|it| !it.is_pending).cloned().ok_or_else(|| {
            Error::Invalid(format!(
                "cannot find volume {name:?} to mount into container {container:?}"
            ))
        })
    }
}

/// Goes past the visible names, which may be mount points. The folder that is made for a missing
/// key then goes with its version, and does not hide the key when that comes.
fn in_data(sub_path: PathBuf) -> PathBuf {
    match sub_path.components().find(|part| *part != Component::CurDir) {
        Some(first) if !is_hidden(first.as_ref()) => Path::new(DATA).join(sub_path),
        _ => sub_path,
    }
}

struct Bind {
    volume: PathBuf,
    sub_path: PathBuf,
    target: PathBuf,
    subject: String,
    /// Where in the volume to keep a required key that goes.
    kept: Option<PathBuf>,
}

impl Bind {
    /// A container restarts on the file that it had, which the last bind still holds. A deleted
    /// file cannot be bound again, so it is copied.
    fn source(&self) -> Result<&Path, Error> {
        let Self { volume, sub_path, target, kept, .. } = self;
        let has_gone = |_: &_| !volume.join(sub_path).exists() && target.is_file();
        let Some(kept) = kept.as_ref().filter(has_gone) else { return Ok(sub_path) };
        if !is_mounted(target)? {
            return Ok(sub_path);
        }
        let copy = volume.join(kept);
        if !copy.exists() {
            write_private(&copy, b"").at("open", &copy)?;
        }
        visible::copy_in_place(target, &copy)?;
        Ok(kept)
    }

    fn make(&self) -> Result<(), Error> {
        let Self { volume, target, subject, .. } = self;
        let (step, error) = match sub_path::bind(volume, self.source()?, target) {
            Ok(()) => return Ok(()),
            Err(sub_path::Error::Volume(error)) => return Err(error),
            Err(sub_path::Error::Create(error)) => ("create subPath directory", error),
            Err(sub_path::Error::Prepare(error)) => ("prepare subPath", error),
        };
        tracing::warn!(?target, %error, "failed to {step}");
        Err(Error::SubPath { step, subject: subject.clone(), source: error.into() })
    }
}

fn whole_volume(wanted: &VolumeMount, volume: &Ready) -> Result<Mount, Error> {
    let propagation = match wanted.mount_propagation.as_deref() {
        None | Some("None") => Propagation::None,
        Some("HostToContainer") => Propagation::HostToContainer,
        Some("Bidirectional") => Propagation::Bidirectional,
        Some(mode) => {
            return Err(Error::Invalid(format!("invalid MountPropagation mode: {mode:?}")));
        }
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

fn sub_path_of(mount: &VolumeMount, env: &Variables) -> Result<Option<PathBuf>, Error> {
    // Messages quote what was written, since its expansion may come from a Secret.
    let (written, path) = match text(&mount.sub_path_expr) {
        "" => (text(&mount.sub_path), text(&mount.sub_path).to_owned()),
        expression => (expression, expand_strictly(expression, env)?),
    };
    if path.starts_with('/') {
        Err(Error::Invalid(format!("error SubPath `{written}` must not be an absolute path")))
    } else if has_backsteps(path.as_ref()) {
        Err(Error::Invalid(format!(
            "unable to provision SubPath `{written}`: must not contain '..'"
        )))
    } else {
        Ok((!path.is_empty()).then(|| path.into()))
    }
}

/// An unset or empty variable is an error, or the container would get more of the volume than meant.
fn expand_strictly(expression: &str, env: &Variables) -> Result<String, Error> {
    let mut missing = BTreeSet::new();
    let mut path = String::new();
    let lookup = |name| {
        let value = env.get(name).map(String::as_str).filter(|value| !value.is_empty());
        if value.is_none() {
            missing.insert(name);
        }
        value
    };
    for piece in expand::pieces(expression, lookup) {
        if path.len() + piece.len() > MAX_SUB_PATH {
            return Err(Error::Invalid(format!(
                "subPathExpr expands to more than {MAX_SUB_PATH} bytes"
            )));
        }
        path += piece;
    }
    if missing.is_empty() {
        Ok(path)
    } else {
        Err(Error::Invalid(format!("missing value for {}", Vec::from_iter(missing).join(", "))))
    }
}
