//! A view of the host's files in which a container's volumes are mounted.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, OwnedFd},
    path::{Component, Path, PathBuf},
    thread,
};

use nix::sched::{CloneFlags, unshare};
use podwright_core::file::about;
use podwright_host::mount::fd_path;
use rustix::{
    fs::{FileType, Mode, OFlags, ResolveFlags, fstat, fstatvfs, mkdirat, openat2},
    io::Errno,
    mount::{
        MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_change,
        mount_remount, move_mount, open_tree,
    },
};

use crate::{
    mount_points::{self, Held},
    record::Bind,
};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// A mount namespace with these mounts, if there are any. It lasts while it is open or in use.
pub(super) fn namespace(binds: Vec<Bind>, held: &mut Held) -> io::Result<Option<File>> {
    if binds.is_empty() {
        return Ok(None);
    }
    // On a thread of its own, so that no volume hides the records or the log from the supervisor.
    let build = move || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        let namespace = File::open("/proc/thread-self/ns/mnt")?;
        // All are opened first, since one mount may hide the source of the next.
        let open = |bind: &Bind| handle(&bind.source).map_err(about(bind.source.display()));
        let sources = binds.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        binds.iter().for_each(|bind| mount_points::give_up(&bind.source));
        let mut volumes = Vec::new();
        for (bind, source) in binds.iter().zip(&sources) {
            mount(bind, source, &mut volumes, held)
                .map_err(about(format!("cannot mount at {:?}", bind.target)))?;
        }
        Ok(Some(namespace))
    };
    thread::scope(|scope| {
        let built = thread::Builder::new().spawn_scoped(scope, build)?.join();
        built.unwrap_or_else(|_| Err(io::Error::other("cannot make a mount namespace")))
    })
}

fn handle(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

/// `volumes` has the real paths of the outermost mounts so far.
fn mount(
    bind: &Bind,
    source: &OwnedFd,
    volumes: &mut Vec<PathBuf>,
    held: &mut Held,
) -> io::Result<()> {
    let is_dir = FileType::from_raw_mode(fstat(source)?.st_mode) == FileType::Directory;
    let point = mount_point(&bind.target, is_dir, volumes, held)?;
    // By descriptors alone, since a running container can change where a path in a volume leads.
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(
        source,
        "",
        copy | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    )?;
    let no_paths =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(&tree, "", &point, "", no_paths)?;
    if bind.read_only {
        // A remount drops the restrictions that it does not repeat. Both calls number them alike.
        let restrictions = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        let kept =
            MountFlags::from_bits_truncate(fstatvfs(&tree)?.f_flag.bits() as u32) & restrictions;
        mount_remount(fd_path(tree.as_fd()), MountFlags::BIND | MountFlags::RDONLY | kept, "")?;
    }
    Ok(())
}

/// Opens it, and creates it if it is missing. One that is in none of `volumes` is added to them.
fn mount_point(
    target: &Path,
    is_dir: bool,
    volumes: &mut Vec<PathBuf>,
    held: &mut Held,
) -> io::Result<OwnedFd> {
    if let Some((volume, rest)) = split_at_volume(target, volumes) {
        return create_beneath(handle(&volume)?, &rest, is_dir).map_err(|error| match error {
            Errno::LOOP => io::Error::other("the path has a symbolic link inside a volume"),
            Errno::XDEV => io::Error::other("the path has a \"..\" inside a volume"),
            Errno::NOSYS => io::Error::other("a mount inside a volume needs Linux 5.6"),
            error => error.into(),
        });
    }
    held.take(target, is_dir)?;
    volumes.push(fs::canonicalize(target)?);
    handle(target)
}

/// The first volume that a path enters, and the rest of the path. The host's own links are
/// followed, since `/var/run/a` is in a volume at `/run`.
fn split_at_volume(target: &Path, volumes: &[PathBuf]) -> Option<(PathBuf, PathBuf)> {
    let (mut reached, mut rest, mut links) = (PathBuf::from("/"), target.to_owned(), 0);
    while !volumes.contains(&reached) {
        let mut parts = rest.components();
        match parts.next()? {
            Component::ParentDir => _ = reached.pop(),
            Component::CurDir => {}
            part => reached.push(part),
        }
        rest = parts.as_path().to_owned();
        if let Ok(link) = fs::read_link(&reached) {
            links += 1;
            if links > MAX_LINKS {
                return None;
            }
            reached.pop();
            rest = link.join(rest);
        }
    }
    Some((reached, rest))
}

/// What is in a volume is the pod's to choose, so root follows no link there.
fn create_beneath(volume: OwnedFd, path: &Path, is_dir: bool) -> Result<OwnedFd, Errno> {
    let (mut reached, mut parts) = (volume, path.iter().peekable());
    while let Some(name) = parts.next() {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let open = |flags, mode| openat2(&reached, name, flags | OFlags::CLOEXEC, mode, resolve);
        if matches!(open(OFlags::PATH, Mode::empty()), Err(Errno::NOENT)) {
            let created = if is_dir || parts.peek().is_some() {
                mkdirat(&reached, name, Mode::from_raw_mode(0o755))
            } else {
                open(OFlags::CREATE | OFlags::EXCL, Mode::from_raw_mode(0o644)).map(drop)
            };
            // Another container of the pod may have been quicker.
            if created != Err(Errno::EXIST) {
                created?;
            }
        }
        reached = open(OFlags::PATH, Mode::empty())?;
    }
    Ok(reached)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_in_a_volume_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        let (mut volumes, mut held) = (Vec::new(), Held::default());
        mount_point(&at("volume"), true, &mut volumes, &mut held).unwrap();
        fs::create_dir(at("outside")).unwrap();
        symlink(at("outside"), at("volume/folder")).unwrap();
        symlink(at("outside/new"), at("volume/dangling")).unwrap();
        symlink("volume", at("alias")).unwrap();
        symlink(at("volume/folder"), at("deep")).unwrap();
        for (target, cause) in [
            ("volume/folder", "symbolic link"),
            ("volume/folder/new", "symbolic link"),
            ("volume/dangling", "symbolic link"),
            ("alias/folder/new", "symbolic link"),
            ("deep/new", "symbolic link"),
            ("outside/../volume/folder/new", "symbolic link"),
            ("volume/../outside/new", "\"..\""),
        ] {
            for is_dir in [false, true] {
                let error = mount_point(&at(target), is_dir, &mut volumes, &mut held).unwrap_err();
                assert!(error.to_string().contains(cause), "{target}: {error}");
            }
        }
        assert_eq!(fs::read_dir(at("outside")).unwrap().count(), 0);
        mount_point(&at("alias/a/b"), false, &mut volumes, &mut held).unwrap();
        assert!(at("volume/a/b").is_file());
    }

    #[test]
    #[ignore = "needs root: run scripts/test"]
    fn mounts_nest_and_only_the_read_only_one_is_read_only() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        ["outer", "inner"].into_iter().for_each(|it| fs::create_dir(at(it)).unwrap());
        fs::write(at("message"), "").unwrap();
        let bind =
            |source, target, read_only| Bind { source: at(source), target: at(target), read_only };
        let binds = vec![
            bind("outer", "view", false),
            bind("inner", "view/a/b", true),
            bind("message", "view/a/log", false),
        ];
        let namespace = namespace(binds, &mut Held::default()).unwrap().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                unshare(CloneFlags::CLONE_FS).unwrap();
                nix::sched::setns(&namespace, CloneFlags::CLONE_NEWNS).unwrap();
                fs::write(at("view/new"), "").unwrap();
                fs::write(at("view/a/log"), "bye").unwrap();
                let refused = fs::write(at("view/a/b/new"), "").unwrap_err();
                assert_eq!(refused.kind(), io::ErrorKind::ReadOnlyFilesystem);
            });
        });
        assert_eq!(fs::read_to_string(at("message")).unwrap(), "bye");
        assert!(at("outer/new").exists() && !at("view/new").exists());
    }
}
