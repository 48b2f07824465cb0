//! A view of the host's files in which a container's volumes are mounted.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsRawFd, OwnedFd},
    thread,
};

use nix::sched::{CloneFlags, unshare};
use rustix::{
    fs::{Mode, OFlags, statvfs},
    mount::{MountFlags, MountPropagationFlags, mount_bind_recursive, mount_change, mount_remount},
};

use crate::record::{Bind, about};

/// A mount namespace with these mounts, if there are any. It lasts while it is open or in use.
pub(super) fn namespace(binds: Vec<Bind>) -> io::Result<Option<File>> {
    if binds.is_empty() {
        return Ok(None);
    }
    // On a thread of its own, so that no volume hides the records or the log from the supervisor.
    let build = thread::Builder::new().spawn(move || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        let namespace = File::open("/proc/thread-self/ns/mnt")?;
        // All are opened first, since one mount may hide the source of the next.
        let open = |bind: &Bind| {
            let source =
                rustix::fs::open(&bind.source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            source.map_err(io::Error::from).map_err(about(bind.source.display()))
        };
        let sources = binds.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        for (bind, source) in binds.iter().zip(&sources) {
            mount(bind, source).map_err(about(format!("cannot mount at {:?}", bind.target)))?;
        }
        Ok(Some(namespace))
    });
    build?.join().unwrap_or_else(|_| Err(io::Error::other("cannot make a mount namespace")))
}

fn mount(Bind { target, read_only, .. }: &Bind, source: &OwnedFd) -> io::Result<()> {
    let source = format!("/proc/self/fd/{}", source.as_raw_fd());
    if !target.try_exists()? {
        if fs::metadata(&source)?.is_dir() {
            fs::create_dir_all(target)?;
        } else {
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().append(true).create(true).open(target)?;
        }
    }
    mount_bind_recursive(&source, target)?;
    if *read_only {
        // A remount drops the restrictions that it does not repeat. Both calls number them alike.
        let restrictions = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        let kept =
            MountFlags::from_bits_truncate(statvfs(target)?.f_flag.bits() as u32) & restrictions;
        mount_remount(target, MountFlags::BIND | MountFlags::RDONLY | kept, "")?;
    }
    Ok(())
}
