//! Reads a file that a pod's containers have written, and may still be changing.

use std::{io, os::fd::AsFd, path::Path};

use k8s_openapi::api::core::v1::Pod;
use nix::sys::stat::{SFlag, fstat};
use podwright_core::{
    file::{is_missing, read_bounded},
    pod::{PodExt, items},
};

use crate::{
    disk::in_turn,
    error::Error,
    mount::fd_path,
    paths::{EMPTY_DIR, volume_dir},
    sub_path,
    tree::file_type,
};

const MAX_BYTES: u64 = 1 << 20;

/// A regular file of at most 1 MiB in one of the pod's emptyDirs, if there is one. No link leads
/// out of the volume, and the error tells nothing of the node's own files.
pub async fn read_file(
    pods_dir: &Path,
    pod: &Pod,
    volume: &str,
    path: &str,
) -> Result<Option<Vec<u8>>, Error> {
    if !items(&pod.spec().volumes).iter().any(|it| it.name == volume && it.empty_dir.is_some()) {
        return Err(Error::Invalid(format!("the pod has no emptyDir volume {volume:?}")));
    }
    let (volume, path) = (volume.to_owned(), path.to_owned());
    let work = move |pod_dir: &Path| read(&volume_dir(pod_dir, EMPTY_DIR, &volume), path.as_ref());
    match in_turn(pods_dir.join(pod.uid()), work).await? {
        Err(error) if is_missing(&error) => Ok(None),
        read => read.map(Some).map_err(|error| Error::Invalid(error.to_string())),
    }
}

fn read(volume: &Path, path: &Path) -> io::Result<Vec<u8>> {
    // One that no container mounts has no folder.
    volume.metadata()?;
    let file = sub_path::open(volume, path, None).map_err(|error| match error {
        sub_path::Error::Create(error) | sub_path::Error::Prepare(error) => error,
        sub_path::Error::Volume(error) => io::Error::other(error),
    })?;
    // Opening a pipe would wait for ever, and opening a device could do anything.
    if file_type(&fstat(&file)?) != SFlag::S_IFREG {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_bounded(&fd_path(file.as_fd()), MAX_BYTES)
}
