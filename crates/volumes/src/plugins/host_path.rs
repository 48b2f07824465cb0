//! Paths of the node that a pod uses as they are.

use std::{
    fs::{self, File, FileType},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::Path,
};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::HostPathVolumeSource;
use podwright_core::pod::text;

use crate::{
    disk::{At, make_dirs},
    error::Error,
    paths::has_backsteps,
    plugin::{Context, Ready, SetUp, Source, Spec, VolumePlugin},
};

pub(crate) struct HostPath;

#[async_trait]
impl VolumePlugin for HostPath {
    fn folder(&self) -> &'static str {
        "kubernetes.io~host-path"
    }

    fn supports(&self, source: Source<'_>) -> bool {
        host_path(source).is_some()
    }

    fn fields(&self) -> &'static [(&'static str, &'static str)] {
        &[("volumes", "hostPath")]
    }

    async fn prepare(&self, _: &Spec<'_>, context: Context<'_>) -> Result<SetUp, Error> {
        let source = host_path(context.source).cloned().unwrap_or_default();
        Ok(Box::new(move |spec: &Spec<'_>| {
            set_up(&source)?;
            Ok(Ready { path: source.path.into(), ..spec.ready() })
        }))
    }

    /// It puts nothing in a pod's folder.
    fn recognizes(&self, _: &Path) -> bool {
        false
    }
}

fn host_path(source: Source<'_>) -> Option<&HostPathVolumeSource> {
    match source {
        Source::Inline(volume) => volume.host_path.as_ref(),
        Source::Persistent(volume) => volume.host_path.as_ref(),
    }
}

/// Checks the path against its `type`, which may ask for it to be created.
fn set_up(source: &HostPathVolumeSource) -> Result<(), Error> {
    let (path, kind) = (Path::new(&source.path), text(&source.type_));
    if has_backsteps(path) {
        return Err(Error::Invalid(format!(
            "invalid HostPath `{}`: must not contain '..'",
            source.path
        )));
    }
    let (is_expected, expected): (fn(&FileType) -> bool, _) = match kind {
        "" => return Ok(()),
        "Directory" | "DirectoryOrCreate" => (FileType::is_dir, "directory"),
        "File" | "FileOrCreate" => (FileType::is_file, "file"),
        "Socket" => (FileType::is_socket, "socket file"),
        "CharDevice" => (FileType::is_char_device, "character device"),
        "BlockDevice" => (FileType::is_block_device, "block device"),
        _ => return Err(Error::Invalid(format!("{kind} is an invalid volume type"))),
    };
    match (fs::metadata(path), kind) {
        (Ok(metadata), _) if is_expected(&metadata.file_type()) => Ok(()),
        (Err(_), "DirectoryOrCreate") => make_dirs(path, 0o755),
        (Err(_), "FileOrCreate") => {
            let file = File::options().append(true).create(true).mode(0o644).open(path);
            file.at("open", path).map(drop)
        }
        _ => Err(Error::Invalid(format!(
            "hostPath type check failed: {} is not a {expected}",
            source.path
        ))),
    }
}
