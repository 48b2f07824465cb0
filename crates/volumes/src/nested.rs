//! Mounts inside a read-only mount, where a runtime cannot make the mount point itself.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{Container, Pod, VolumeMount};
use podwright_core::pod::{items, text};
use podwright_runtime::Mount;

use crate::{
    error::Error,
    paths::has_backsteps,
    plugin::Ownership,
    pod::by_container,
    sub_path,
    visible::{self, is_hidden},
};

/// The files that every container gets besides its termination log.
const NETWORK_FILES: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];

/// A place in one of the pod's own volumes at which something else is mounted.
pub(crate) struct MountPoint {
    volume: String,
    /// The outer mount's path on the node.
    outer: PathBuf,
    /// Whether that is the root of a volume of files.
    is_in_files: bool,
    relative: PathBuf,
    /// What is mounted, or `None` for a file that is not from a volume.
    source: Option<(VolumeMount, PathBuf)>,
}

/// `mounts` has one entry for each of the container's `volumeMounts`, with whose its volume is
/// and whether it is all of that. Nothing is ever made in a user's data that is mounted read-only.
pub(crate) fn mount_points(
    container: &Container,
    mounts: &[Mount],
    volumes: &[(Ownership, bool)],
) -> Vec<MountPoint> {
    let wanted = items(&container.volume_mounts);
    let paths = mounts.iter().map(|mount| mount.container_path.as_str());
    let paths = paths.chain(NETWORK_FILES).chain([text(&container.termination_message_path)]);
    let point = |Nesting { outer, inner, relative }| {
        let (mount, &(owner, is_whole)) = mounts.get(outer).zip(volumes.get(outer))?;
        (mount.read_only && owner != Ownership::External && !is_hidden(relative)).then(|| {
            MountPoint {
                volume: wanted[outer].name.clone(),
                outer: mount.host_path.clone(),
                is_in_files: owner == Ownership::Agent && is_whole,
                relative: relative.to_owned(),
                source: mounts.get(inner).map(|it| (wanted[inner].clone(), it.host_path.clone())),
            }
        })
    };
    nestings(paths).into_iter().filter_map(point).collect()
}

/// Blocks. Call it once the subPaths are bound, which tells files from folders.
pub(crate) fn make(points: &[MountPoint], pod: &Pod) -> Result<(), Error> {
    let mut of_files = BTreeSet::new();
    let made = points.iter().try_for_each(|point| {
        let MountPoint { outer, relative, source, .. } = point;
        // A runtime makes a folder of a host path that is missing.
        let is_dir =
            source.as_ref().is_some_and(|(_, it)| fs::metadata(it).map_or(true, |it| it.is_dir()));
        if point.is_in_files {
            of_files.insert(outer);
            return visible::make_mount_point(outer, relative, is_dir, || point.is_shared(pod));
        }
        // A link that leads out of the volume may still make sense inside the container.
        if let Err(error) = sub_path::open(outer, relative, Some(is_dir)) {
            tracing::warn!(?outer, ?relative, %error, "leaving a mount point to the runtime");
        }
        Ok(())
    });
    made.and(of_files.into_iter().try_for_each(|dir| visible::publish(dir)))
}

impl MountPoint {
    /// Whether some container mounts another thing here, or above or below.
    fn is_shared(&self, pod: &Pod) -> bool {
        let own = self.source.as_ref().map(|(it, _)| (&it.name, &it.sub_path));
        by_container(pod).any(|mounts| {
            let all = nestings(mounts.iter().map(|mount| mount.mount_path.as_str()));
            all.into_iter().any(|Nesting { outer, inner, relative }| {
                mounts[outer].name == self.volume
                    && (relative.starts_with(&self.relative) || self.relative.starts_with(relative))
                    && Some((&mounts[inner].name, &mounts[inner].sub_path)) != own
            })
        })
    }
}

/// A path and the nearest one around it, by their indices.
struct Nesting<'a> {
    outer: usize,
    inner: usize,
    relative: &'a Path,
}

/// Of equal paths, the first counts.
fn nestings<'a>(paths: impl Iterator<Item = &'a str>) -> Vec<Nesting<'a>> {
    let paths = paths.enumerate().filter(|(_, path)| !path.is_empty());
    let paths = paths.map(|(index, path)| (Path::new(path.trim_start_matches('/')), index));
    let mut paths = Vec::from_iter(paths.filter(|(path, _)| !has_backsteps(path)));
    // Paths sort name by name, so each is followed at once by all that are inside it.
    paths.sort_unstable();
    paths.dedup_by_key(|(path, _)| *path);
    let (mut around, mut nestings) = (Vec::<(&Path, usize)>::new(), Vec::new());
    for (path, inner) in paths {
        while let Some(&(outer_path, outer)) = around.last() {
            if let Ok(relative) = path.strip_prefix(outer_path) {
                nestings.push(Nesting { outer, inner, relative });
                break;
            }
            around.pop();
        }
        around.push((path, inner));
    }
    nestings
}
