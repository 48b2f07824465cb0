//! Mounts an image's layers, and finds files among them. It all blocks.

use std::{
    ffi::CString,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{PermissionsExt, chown},
    },
    path::{Path, PathBuf},
};

use podwright_core::file::{about, at, found, read_bounded};
use podwright_host::mount::{bind_id_mapped, fd_path, pin_dir};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, mkdirat, openat2},
    mount::{MountFlags, mount},
};

use crate::node::wipe;

/// In a container's own folder: what it has written.
pub(crate) const UPPER: &str = "upper";
/// In the bundle, for as long as it takes to mount an image for a user namespace.
const LAYERS: &str = "layers";
const MAX_ACCOUNT_FILE: u64 = 16 << 20;

/// How the images of one container are mounted.
pub(crate) struct Overlays<'a> {
    pub(crate) bundle: &'a Path,
    /// The pod's own user namespace, and the host's ID for its root.
    pub(crate) users: Option<(File, u32)>,
    pub(crate) is_rootless: bool,
}

/// An image that is mounted. No path leads out of it, whatever links it has.
pub(crate) struct Rootfs(OwnedFd);

impl Overlays<'_> {
    /// Mounts layers, the top one first, at `name` in the bundle. It is read-only, unless it has a
    /// folder in which to keep what is written.
    pub(crate) fn mount(
        &self,
        name: &str,
        layers: &[PathBuf],
        keep_in: Option<&Path>,
    ) -> io::Result<Rootfs> {
        let make = |path: PathBuf| {
            fs::create_dir(&path).map_err(at(&path))?;
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
            let root = self.users.as_ref().map(|(_, root)| *root);
            root.map_or(Ok(()), |root| chown(&path, Some(root), Some(root)))?;
            io::Result::Ok(path)
        };
        let target = make(self.bundle.join(name))?;
        let mut lower = layers.to_vec();
        if let Some(store) = layers.iter().find_map(|it| it.parent()) {
            let store = self.id_mapped(store, LAYERS)?;
            lower.iter_mut().for_each(|it| *it = store.join(it.file_name().unwrap_or_default()));
        }
        // The kernel wants two folders at least.
        if lower.len() + usize::from(keep_in.is_some()) < 2 {
            lower.push(make(self.bundle.join(format!("{name}.empty")))?);
        }
        let written = keep_in.map(|it| [UPPER, "work"].map(|name| make(it.join(name))));
        let written = written.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
        let mounted = self.overlay(&target, &lower, &written);
        wipe(&self.bundle.join(LAYERS)).and(mounted)?;
        Ok(Rootfs(pin_dir(&target)?))
    }

    /// Where a file or folder of the host is as the pod should see it. In a user namespace that is a
    /// mount at `name` in the bundle, on which its owners are those that it has on the host.
    pub(crate) fn id_mapped(&self, source: &Path, name: &str) -> io::Result<PathBuf> {
        let Some((users, _)) = &self.users else { return Ok(source.into()) };
        let target = self.bundle.join(name);
        if source.is_dir() { fs::create_dir(&target) } else { fs::write(&target, "") }?;
        let subject = format!("the file system of {} cannot map users", source.display());
        bind_id_mapped(source, &target, users.as_fd()).map_err(about(subject))?;
        Ok(target)
    }

    /// The folders are named by descriptors, so that 128 fit the options, whatever their paths.
    fn overlay(&self, target: &Path, lower: &[PathBuf], written: &[PathBuf]) -> io::Result<()> {
        let open = |paths: &[PathBuf]| -> io::Result<Vec<OwnedFd>> {
            paths.iter().map(|path| pin_dir(path).map_err(|it| at(path)(it.into()))).collect()
        };
        let name = |folder: &OwnedFd| fd_path(folder.as_fd()).display().to_string();
        let (lower, written) = (open(lower)?, open(written)?);
        let lower_names = Vec::from_iter(lower.iter().map(name)).join(":");
        let mut options = format!("index=off,lowerdir={lower_names}");
        let mut flags = MountFlags::RDONLY;
        if let [upper, work] = &written[..] {
            // A writable layer is never used after a crash. Without `volatile`, unmounting it
            // would flush the whole disk.
            options += &format!(",upperdir={},workdir={},volatile", name(upper), name(work));
            flags = MountFlags::empty();
        }
        if self.is_rootless {
            options += ",userxattr";
        }
        mount("overlay", target, "overlay", flags, &*CString::new(options)?).map_err(|error| {
            let cure = "--root-dir must be on a local file system such as ext4 or XFS";
            io::Error::other(format!("cannot mount an overlay of the image: {error}; {cure}"))
        })
    }
}

impl Rootfs {
    fn open(&self, path: &Path) -> io::Result<OwnedFd> {
        let (flags, path) = (OFlags::PATH | OFlags::CLOEXEC, Path::new("/").join(path));
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        loop {
            match openat2(&self.0, &path, flags, Mode::empty(), within) {
                // Something was mounted or renamed, anywhere, while it followed a `..`.
                Err(rustix::io::Errno::AGAIN) => {}
                opened => return Ok(opened?),
            }
        }
    }

    /// The host's path for one in the image. It holds for as long as no container has run on it.
    pub(crate) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        fs::read_link(fd_path(self.open(path).map_err(at(path))?.as_fd()))
    }

    /// The same for a folder, which is made if it is missing.
    pub(crate) fn make_dir(&self, path: &Path) -> io::Result<PathBuf> {
        if found(self.open(path))?.is_none()
            && let Some((parent, name)) = path.parent().zip(path.file_name())
        {
            let made = mkdirat(pin_dir(&self.make_dir(parent)?)?, name, Mode::from_raw_mode(0o755));
            made.map_err(|error| at(path)(error.into()))?;
            // In a user namespace, root is not this process's user.
            let root = rustix::fs::fstat(&self.0)?;
            chown(self.resolve(path)?, Some(root.st_uid), Some(root.st_gid))?;
        }
        self.resolve(path)
    }

    /// The text of a file such as `/etc/passwd`. What is missing or no plain file has none.
    pub(crate) fn read(&self, path: &str) -> io::Result<String> {
        let Ok(file) = self.open(path.as_ref()) else { return Ok(String::new()) };
        let file = fd_path(file.as_fd()).is_file().then_some(file);
        let bytes = file.map(|file| read_bounded(&fd_path(file.as_fd()), MAX_ACCOUNT_FILE));
        let bytes = bytes.transpose().map_err(about(format_args!("the image's {path}")))?;
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_out_of_an_image() {
        let folder = tempfile::tempdir().unwrap();
        let (outside, root) = (folder.path().canonicalize().unwrap(), folder.path().join("root"));
        fs::create_dir_all(root.join("etc")).unwrap();
        fs::write(outside.join("secret"), "outside").unwrap();
        fs::write(root.join("secret"), "inside").unwrap();
        symlink("../../secret", root.join("etc/passwd")).unwrap();
        symlink(outside.join("secret"), root.join("etc/group")).unwrap();
        symlink("..", root.join("up")).unwrap();
        nix::unistd::mkfifo(&root.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();

        let rootfs = Rootfs(pin_dir(&root).unwrap());
        let texts = ["/etc/passwd", "/etc/group", "/pipe"].map(|it| rootfs.read(it).unwrap());
        assert_eq!(texts, ["inside", "", ""]);
        assert_eq!(rootfs.make_dir("/up/../a/b".as_ref()).unwrap(), outside.join("root/a/b"));
    }
}
