//! The host's walks over trees, with the errors of volumes.

use std::path::Path;

use podwright_host::tree;
pub(crate) use podwright_host::tree::{OnMount, SET_GID, disk_usage, file_type, is_same_file};

use crate::{disk::At, error::Error};

pub(crate) fn remove(path: &Path, on_mount: OnMount) -> Result<(), Error> {
    tree::remove(path, on_mount).at("remove", path)
}

pub(crate) fn share_with_group(root: &Path, group: u32) -> Result<(), Error> {
    tree::share_with_group(root, group).at("chown", root)
}
