//! Finds every volume again, from the disk alone.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::Path};

use super::{
    layout::{FOLDER, Record, Staging, Target, VolumeId},
    table::{Effect, Staged, State},
};
use crate::{
    disk::children,
    error::Error,
    mount::is_mounted,
    paths::{DEVICES, VOLUMES},
};

type Found = BTreeMap<VolumeId, State>;

/// Blocks. All that has a record may be mounted. No volume is entered, so none can hang it.
///
/// Also says whether a pod has a mount that could be any volume.
pub(super) fn scan(plugin_dir: &Path, pods_dir: &Path) -> Result<(Found, bool), Error> {
    let mut found = Found::new();
    let mut devices = BTreeMap::new();
    for of_driver in children(plugin_dir)? {
        let is_block = of_driver.ends_with(DEVICES);
        for dir in children(&of_driver)? {
            let name = file_name(&dir);
            let staging =
                if is_block { Staging::of_device(plugin_dir, &name) } else { Staging::at(dir) };
            let Some(record) = Record::read(&staging.record_dir)? else {
                // A kill can leave the folder without its record. It goes only if it is empty.
                if !is_block && name.len() == 64 && name.bytes().all(|it| it.is_ascii_hexdigit()) {
                    let _holds_something = staging.remove();
                }
                continue;
            };
            if is_block {
                devices.insert(name, record.id.clone());
            }
            let staged = Staged { effect: Effect::Possible, selinux_label: record.selinux_label };
            found.entry(record.id).or_default().stagings.insert(staging, staged);
        }
    }

    let (mut published, mut has_unknown) = (Vec::new(), false);
    for pod_dir in children(pods_dir)? {
        for (kind, is_block) in [(VOLUMES, false), (DEVICES, true)] {
            for entry in children(&pod_dir.join(kind).join(FOLDER))? {
                let target = Target { pod_dir: pod_dir.clone(), name: file_name(&entry), is_block };
                let id = match is_block {
                    true => devices.get(&target.name).cloned(),
                    false => Record::read(&entry)?.map(|record| record.id),
                };
                let id = id.or_else(|| staged_as(&target.path(), &found));
                has_unknown |= id.is_none() && is_mounted(&target.path())?;
                published.extend(id.map(|id| (id, target)));
            }
        }
    }
    // A kubelet takes a pod's link away before it unpublishes the device.
    for (name, id) in devices {
        for path in children(&plugin_dir.join(DEVICES).join("publish").join(&name))? {
            let pod_dir = pods_dir.join(file_name(&path));
            published.push((id.clone(), Target { pod_dir, name: name.clone(), is_block: true }));
        }
    }
    for (id, target) in published {
        // The record of the staging may be the one that is damaged.
        let staging = Some(target.staging(plugin_dir, &id)).filter(|it| it.record_dir.exists());
        found.entry(id).or_default().presume(target, staging);
    }
    Ok((found, has_unknown))
}

/// The volume at a mount that has lost its record, if it shows the same folder as a staged one.
fn staged_as(mount: &Path, found: &Found) -> Option<VolumeId> {
    let identity = |path: &Path| {
        is_mounted(path).ok()?.then(|| fs::metadata(path).ok().map(|it| (it.dev(), it.ino())))?
    };
    let own = identity(mount)?;
    let is_staged = |state: &State| state.stagings.keys().any(|it| identity(&it.path) == Some(own));
    found.iter().find(|(_, state)| is_staged(state)).map(|(id, _)| id.clone())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
