//! What a host path, a claim or an NFS export was set up as, so that the next agent takes it as it
//! is. Its claim may no longer be readable by then, nor its path pass the check of its type.
//!
//! A receipt holds only until the next boot, so it is not synced, and one that cannot be read is
//! none.

use std::{
    fs,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Volume;
use serde_json::{Value, json};

use crate::{
    disk::{At, make_dirs},
    error::Error,
    json::to_json,
    mount::is_mounted,
    paths::receipts_dir,
    plugin::{Ownership, Ready},
};

/// All that must be the same for a receipt to hold.
fn subject(volume: &Volume) -> Option<Value> {
    let boot = Some(podwright_host::boot_id()).filter(|id| !id.is_empty())?;
    let volume = to_json(serde_json::to_vec(volume));
    Some(json!({"version": 1, "boot": boot, "volume": volume}))
}

pub(crate) fn keep(pod_dir: &Path, volume: &Volume, ready: &Ready) {
    if let Err(error) = write(pod_dir, volume, ready) {
        tracing::warn!(%error, "the next agent will set a volume up again");
    }
}

fn write(pod_dir: &Path, volume: &Volume, ready: &Ready) -> Result<(), Error> {
    let receipt = json!({
        "for": subject(volume),
        "name": ready.name,
        "path": ready.path.to_str(),
        "readOnly": ready.read_only,
        "relabel": ready.selinux_relabel,
    });
    let dir = receipts_dir(pod_dir);
    make_dirs(&dir, 0o750)?;
    let path = dir.join(&volume.name);
    fs::write(&path, receipt.to_string()).at("write", &path)
}

pub(crate) fn read(pod_dir: &Path, volume: &Volume) -> Option<Ready> {
    let receipt = fs::read(receipts_dir(pod_dir).join(&volume.name)).ok()?;
    let receipt: Value = serde_json::from_slice(&receipt).ok()?;
    let path = PathBuf::from(receipt["path"].as_str()?);
    let is_device = || path.is_symlink() && path.exists();
    let is_there =
        || !path.starts_with(pod_dir) || is_mounted(&path).unwrap_or(false) || is_device();
    if receipt["for"] != subject(volume)? || !is_there() {
        return None;
    }
    Some(Ready {
        name: receipt["name"].as_str()?.to_owned(),
        path,
        read_only: receipt["readOnly"].as_bool()?,
        selinux_relabel: receipt["relabel"].as_bool()?,
        ownership: Ownership::External,
        ..Ready::default()
    })
}
