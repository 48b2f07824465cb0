//! Taking a stopped pod's volumes down, from what is on disk alone.

use std::path::{Path, PathBuf};

use podwright_core::names::is_file_name;

use crate::{
    disk::{children, in_turn},
    error::Error,
    host::VolumeHost,
    mount::remove_mount_point,
    operations,
    paths::{DEVICES, SUB_PATHS, VOLUMES, markers_dir, receipts_dir},
    plugin::VolumePlugin,
    plugins,
    tree::{self, OnMount},
};

/// Unmounts and deletes a stopped pod's volumes and subPaths, save those of kinds that we do not
/// manage.
pub async fn release(pods_dir: &Path, uid: &str) -> Result<(), Error> {
    in_turn(pod_dir(pods_dir, uid)?, |dir| release_volumes(dir, None).map(drop)).await?
}

/// Releases the volumes, then deletes the pod's folder unless it holds a volume that is not ours.
pub async fn remove_pod_dir(pods_dir: &Path, uid: &str) -> Result<(), Error> {
    in_turn(pod_dir(pods_dir, uid)?, |dir| match release_volumes(dir, None)?.first() {
        Some(foreign) => Err(Error::Foreign(foreign.clone())),
        None => tree::remove(dir, OnMount::Fail),
    })
    .await?
}

/// Releases what can be before other programs unmount the volumes of these names. It fails if a
/// subPath of theirs is left, which would keep a file system mounted that they take to be free.
pub(crate) async fn release_before(
    pod_dir: PathBuf,
    names: Vec<String>,
    host: std::sync::Arc<dyn VolumeHost>,
) -> Result<(), Error> {
    in_turn(pod_dir, move |dir| {
        let _tried_again_afterwards = release_volumes(dir, Some(&*host));
        names.iter().try_for_each(|name| release_sub_paths(&dir.join(SUB_PATHS).join(name)))
    })
    .await?
}

pub(crate) fn pod_dir(pods_dir: &Path, uid: &str) -> Result<PathBuf, Error> {
    is_file_name(uid)
        .then(|| pods_dir.join(uid))
        .ok_or_else(|| Error::Invalid(format!("invalid pod UID {uid:?}")))
}

/// Blocks. The volumes that a kubelet has set up for a pod, and that we could not.
pub fn unsupported_on_disk(
    root_dir: &Path,
    pods_dir: &Path,
    uid: &str,
) -> Result<Vec<String>, Error> {
    let Found { ours, foreign } = find_volumes(&pod_dir(pods_dir, uid)?)?;
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let kind = |volume: &Path| name(volume.parent().unwrap_or(volume)).replace('~', "/");
    let mut names = Vec::from_iter(foreign.iter().map(|it| format!("{} ({})", name(it), kind(it))));
    for (plugin, volume) in ours {
        if let Some(what) = plugin.unsupported_on_disk(root_dir, &name(&volume)) {
            names.push(format!("{} ({what})", name(&volume)));
        }
    }
    Ok(names)
}

struct Found {
    ours: Vec<(&'static dyn VolumePlugin, PathBuf)>,
    foreign: Vec<PathBuf>,
}

fn find_volumes(pod_dir: &Path) -> Result<Found, Error> {
    let mut ours = Vec::new();
    let mut foreign = Vec::new();
    for folder in [children(&pod_dir.join(VOLUMES))?, children(&pod_dir.join(DEVICES))?].concat() {
        let is_block = folder.starts_with(pod_dir.join(DEVICES));
        for volume in children(&folder)? {
            match plugins::at(&volume).filter(|plugin| !is_block || plugin.maps_devices()) {
                Some(plugin) => ours.push((plugin, volume)),
                None => foreign.push(volume),
            }
        }
    }
    Ok(Found { ours, foreign })
}

/// Returns the volumes that are left alone. A failure does not hold up the other volumes.
pub(crate) fn release_volumes(
    pod_dir: &Path,
    host: Option<&dyn VolumeHost>,
) -> Result<Vec<PathBuf>, Error> {
    let Found { ours, foreign } = find_volumes(pod_dir)?;
    // Markers go first, so that a half-deleted volume is never taken for a ready one.
    let markers = [markers_dir(pod_dir), receipts_dir(pod_dir)];
    let mut results = Vec::from(markers.map(|dir| tree::remove(&dir, OnMount::Fail)));
    for sub_paths in children(&pod_dir.join(SUB_PATHS))? {
        if !foreign.iter().any(|volume| volume.file_name() == sub_paths.file_name()) {
            results.push(release_sub_paths(&sub_paths));
        }
    }
    results.extend(ours.iter().map(|(plugin, volume)| operations::unmount(host, *plugin, volume)));
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    if errors.is_empty() { Ok(foreign) } else { Err(Error::TearDown(errors)) }
}

fn release_sub_paths(of_volume: &Path) -> Result<(), Error> {
    for of_container in children(of_volume)? {
        children(&of_container)?.iter().try_for_each(|target| remove_mount_point(target))?;
    }
    tree::remove(of_volume, OnMount::Fail)
}
