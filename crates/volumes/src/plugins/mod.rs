//! The kinds of volume.

mod certificates;
mod config_map;
mod content;
mod csi;
mod downward_api;
pub(crate) mod empty_dir;
mod files;
pub(crate) mod host_path;
mod huge_pages;
pub(crate) mod image;
mod local;
mod nfs;
mod projected;
mod secret;

use std::path::Path;

use crate::plugin::{Source, VolumePlugin};

pub(crate) static ALL: &[&dyn VolumePlugin] = &[
    &config_map::PLUGIN,
    &secret::PLUGIN,
    &downward_api::PLUGIN,
    &projected::PLUGIN,
    &local::Local,
    &nfs::Nfs,
    &host_path::HostPath,
    &image::Image,
    &empty_dir::EmptyDir,
    &csi::CsiPlugin,
];

pub(crate) fn supporting(source: Source<'_>) -> Option<&'static dyn VolumePlugin> {
    ALL.iter().copied().find(|plugin| plugin.supports(source))
}

/// The plugin of a volume that was found on disk.
pub(crate) fn at(dir: &Path) -> Option<&'static dyn VolumePlugin> {
    ALL.iter().copied().find(|plugin| plugin.recognizes(dir))
}

/// The plugin of the volume that a path is in, unless that is outside the pod's folder.
pub(crate) fn holding(pod_dir: &Path, path: &Path) -> Option<&'static dyn VolumePlugin> {
    path.strip_prefix(pod_dir).ok()?.ancestors().find_map(at)
}
