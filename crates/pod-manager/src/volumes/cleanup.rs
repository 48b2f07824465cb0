//! Taking a stopped pod's volumes down, from what is on disk alone.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use podwright_core::names::is_file_name;

use super::{
    disk::{children, in_turn},
    mount::remove_mount_point,
    paths::{DEVICES, LOCAL_DEVICES, Plugin, SUB_PATHS, VOLUMES, markers_dir, receipts_dir},
    tree::{self, OnMount},
};
use crate::Config;

/// Unmounts and deletes a stopped pod's volumes and subPaths, save those of kinds that we do not
/// manage.
pub(crate) async fn release(config: &Arc<Config>, uid: &str) -> Result<(), String> {
    in_turn(pod_dir(config, uid)?, |dir| release_volumes(dir).map(drop)).await
}

/// Releases the volumes, then deletes the pod's folder unless it holds a volume that is not ours.
pub(crate) async fn remove_pod_dir(config: &Arc<Config>, uid: &str) -> Result<(), String> {
    in_turn(pod_dir(config, uid)?, |dir| match release_volumes(dir)?.first() {
        Some(foreign) => {
            Err(format!("{} is a volume of a kind that is not managed here", foreign.display()))
        }
        None => tree::remove(dir, OnMount::Fail),
    })
    .await
}

fn pod_dir(config: &Config, uid: &str) -> Result<PathBuf, String> {
    is_file_name(uid).then(|| config.pod_dir(uid)).ok_or_else(|| format!("invalid pod UID {uid:?}"))
}

/// Blocks. The volumes that a kubelet has set up for a pod, and that we could not.
pub(crate) fn unsupported_on_disk(config: &Config, uid: &str) -> Result<Vec<String>, String> {
    let Found { ours, foreign } = find_volumes(&pod_dir(config, uid)?)?;
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let kind = |volume: &Path| name(volume.parent().unwrap_or(volume)).replace('~', "/");
    let mut names = Vec::from_iter(foreign.iter().map(|it| format!("{} ({})", name(it), kind(it))));
    for (plugin, volume) in ours {
        let of_device = config.root_dir.join(LOCAL_DEVICES).join(name(&volume));
        if plugin == Plugin::Local && of_device.exists() {
            names.push(format!("{} (a local block device)", name(&volume)));
        }
    }
    Ok(names)
}

struct Found {
    ours: Vec<(Plugin, PathBuf)>,
    foreign: Vec<PathBuf>,
}

fn find_volumes(pod_dir: &Path) -> Result<Found, String> {
    let mut ours = Vec::new();
    let mut foreign = Vec::new();
    for folder in children(&pod_dir.join(VOLUMES))? {
        let volumes = children(&folder)?;
        match Plugin::from_folder(&folder) {
            Some(plugin) => ours.extend(volumes.into_iter().map(|volume| (plugin, volume))),
            None => foreign.extend(volumes),
        }
    }
    for folder in children(&pod_dir.join(DEVICES))? {
        foreign.extend(children(&folder)?);
    }
    Ok(Found { ours, foreign })
}

/// Returns the volumes that are left alone. A failure does not hold up the other volumes.
fn release_volumes(pod_dir: &Path) -> Result<Vec<PathBuf>, String> {
    let Found { ours, foreign } = find_volumes(pod_dir)?;
    // Markers go first, so that a half-deleted volume is never taken for a ready one.
    let markers = [markers_dir(pod_dir), receipts_dir(pod_dir)];
    let mut results = Vec::from(markers.map(|dir| tree::remove(&dir, OnMount::Fail)));
    for sub_paths in children(&pod_dir.join(SUB_PATHS))? {
        if !foreign.iter().any(|volume| volume.file_name() == sub_paths.file_name()) {
            results.push(release_sub_paths(&sub_paths));
        }
    }
    for (plugin, volume) in ours {
        results.push(if plugin.is_persistent() {
            remove_mount_point(&volume)
        } else {
            tree::remove(&volume, OnMount::Unmount)
        });
    }
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    if errors.is_empty() { Ok(foreign) } else { Err(errors.join("; ")) }
}

fn release_sub_paths(of_volume: &Path) -> Result<(), String> {
    for of_container in children(of_volume)? {
        children(&of_container)?.iter().try_for_each(|target| remove_mount_point(target))?;
    }
    tree::remove(of_volume, OnMount::Fail)
}
