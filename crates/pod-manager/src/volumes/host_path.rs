//! Paths of the node that a pod uses as they are.

use std::{
    fs::{self, File, FileType},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::Path,
};

use k8s_openapi::api::core::v1::HostPathVolumeSource;
use podwright_core::pod::text;

use super::{
    disk::{At, make_dirs},
    sub_path::has_backsteps,
};

/// Checks the path against its `type`, which may ask for it to be created.
pub(super) fn set_up(source: &HostPathVolumeSource) -> Result<(), String> {
    let (path, kind) = (Path::new(&source.path), text(&source.type_));
    if has_backsteps(path) {
        return Err(format!("invalid HostPath `{}`: must not contain '..'", source.path));
    }
    let (is_expected, expected): (fn(&FileType) -> bool, _) = match kind {
        "" => return Ok(()),
        "Directory" | "DirectoryOrCreate" => (FileType::is_dir, "directory"),
        "File" | "FileOrCreate" => (FileType::is_file, "file"),
        "Socket" => (FileType::is_socket, "socket file"),
        "CharDevice" => (FileType::is_char_device, "character device"),
        "BlockDevice" => (FileType::is_block_device, "block device"),
        _ => return Err(format!("{kind} is an invalid volume type")),
    };
    match (fs::metadata(path), kind) {
        (Ok(metadata), _) if is_expected(&metadata.file_type()) => Ok(()),
        (Err(_), "DirectoryOrCreate") => make_dirs(path, 0o755),
        (Err(_), "FileOrCreate") => {
            let file = File::options().append(true).create(true).mode(0o644).open(path);
            file.at("open", path).map(drop)
        }
        _ => Err(format!("hostPath type check failed: {} is not a {expected}", source.path)),
    }
}
