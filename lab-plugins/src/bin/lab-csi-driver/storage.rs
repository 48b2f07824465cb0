//! The volumes: a folder each, which is bind-mounted.
//!
//! What is mounted is read from the kernel and the rest from files, so a driver that is killed
//! forgets nothing but its loop devices.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use nix::mount::{MsFlags, mount, umount};
use podwright_core::sync::lock;

const DEFAULT_SIZE: i64 = 1 << 30;
const BLOCK_DEVICE_SIZE: u64 = 1 << 20;
const NONE: Option<&str> = None;

pub(crate) struct Storage {
    folder: PathBuf,
    root_dir: PathBuf,
    /// The path of `volumes` from the top of its file system, which is how mounts name a source.
    source: PathBuf,
    /// By volume. A device lasts for as long as it is open, so none outlives the lab.
    devices: Mutex<BTreeMap<String, (PathBuf, File)>>,
}

impl Storage {
    pub(crate) fn open(folder: &Path, root_dir: &Path) -> io::Result<Self> {
        for part in ["volumes", "attached", "sizes"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let folder = folder.canonicalize()?;
        let holders = mounts("self")?.into_iter().filter(|it| folder.starts_with(&it.point));
        let holder = holders.max_by_key(|it| it.point.components().count());
        let holder = holder.ok_or(io::ErrorKind::NotFound)?;
        let inside = folder.strip_prefix(&holder.point).map_err(io::Error::other)?;
        let source = holder.source.join(inside).join("volumes");
        Ok(Self { folder, root_dir: root_dir.to_owned(), source, devices: Mutex::default() })
    }

    /// The volume's files. A volume exists from its first use.
    pub(crate) fn data(&self, volume: &str) -> io::Result<PathBuf> {
        let path = self.folder.join("volumes").join(volume);
        if !path.exists() {
            fs::create_dir(&path)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        }
        Ok(path)
    }

    /// The UID of the VolumeAttachment by which it is attached.
    pub(crate) fn attachment(&self, volume: &str) -> Option<String> {
        fs::read_to_string(self.folder.join("attached").join(volume)).ok()
    }

    pub(crate) fn attach(&self, volume: &str, attachment: &str) -> io::Result<()> {
        fs::write(self.folder.join("attached").join(volume), attachment)
    }

    pub(crate) fn detach(&self, volume: &str) -> io::Result<()> {
        lock(&self.devices).remove(volume);
        or_gone(fs::remove_file(self.folder.join("attached").join(volume)))
    }

    pub(crate) fn size(&self, volume: &str) -> i64 {
        let text = fs::read_to_string(self.folder.join("sizes").join(volume));
        text.ok().and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_SIZE)
    }

    pub(crate) fn resize(&self, volume: &str, bytes: i64) -> io::Result<()> {
        fs::write(self.folder.join("sizes").join(volume), bytes.to_string())
    }

    /// The number of the files at the volume's top, and their bytes.
    pub(crate) fn usage(&self, volume: &str) -> io::Result<(i64, i64)> {
        let sizes = fs::read_dir(self.data(volume)?)?.map(|it| Ok(it?.metadata()?.len() as i64));
        let sizes = sizes.collect::<io::Result<Vec<_>>>()?;
        Ok((sizes.len() as i64, sizes.iter().sum()))
    }

    /// What a test has put in the file `abnormal`.
    pub(crate) fn ailment(&self) -> Option<String> {
        fs::read_to_string(self.folder.join("abnormal")).ok()
    }

    /// Opens the volume's top folder to a group, and leaves the files in it alone.
    pub(crate) fn grant(&self, volume: &str, group: u32) -> io::Result<()> {
        let data = self.data(volume)?;
        chown(&data, None, Some(group))?;
        fs::set_permissions(&data, fs::Permissions::from_mode(0o2770))
    }

    /// A loop device on the volume's file `blocks`.
    pub(crate) fn device(&self, volume: &str) -> io::Result<PathBuf> {
        let mut devices = lock(&self.devices);
        if let Some((path, _)) = devices.get(volume) {
            return Ok(path.clone());
        }
        let blocks = self.data(volume)?.join("blocks");
        File::options().create(true).append(true).open(&blocks)?.set_len(BLOCK_DEVICE_SIZE)?;
        let path = PathBuf::from(losetup(&["--find", "--show"], &blocks)?.trim());
        let open = File::open(&path);
        // The kernel puts this off until the last user has closed the device.
        losetup(&["--detach"], &path)?;
        devices.insert(volume.to_owned(), (path.clone(), open?));
        Ok(path)
    }

    /// Where the volume, or a part of it, is mounted on the node.
    pub(crate) fn mount_points(&self, volume: &str) -> io::Result<Vec<PathBuf>> {
        let mut points = self.mount_points_of("self", volume)?;
        // A lab's root folder is a bind mount, so each mount in it shows at its source too.
        points.retain(|point| point.starts_with(&self.root_dir));
        Ok(points)
    }

    /// Like [`Self::mount_points`], with those in containers.
    pub(crate) fn mount_points_anywhere(&self, volume: &str) -> io::Result<Vec<PathBuf>> {
        let mut points = self.mount_points(volume)?;
        let mut namespaces = BTreeSet::from([fs::read_link("/proc/self/ns/mnt")?]);
        for process in fs::read_dir("/proc")?.flatten() {
            // A process may end at any moment, and some entries are no process.
            if fs::read_link(process.path().join("ns/mnt")).is_ok_and(|it| namespaces.insert(it)) {
                let found = self.mount_points_of(&process.file_name().to_string_lossy(), volume);
                // A container that mounts the node's root has idle copies of the node's mounts.
                let is_own = |point: &PathBuf| !point.to_string_lossy().contains("kubernetes.io");
                points.extend(found.into_iter().flatten().filter(is_own));
            }
        }
        Ok(points)
    }

    fn mount_points_of(&self, process: &str, volume: &str) -> io::Result<Vec<PathBuf>> {
        let devices = lock(&self.devices);
        let device = devices.get(volume).and_then(|(path, _)| path.file_name());
        let (folder, device) = (self.source.join(volume), device.map(|it| Path::new("/").join(it)));
        let is_of_volume =
            |it: &Mount| it.source.starts_with(&folder) || Some(&it.source) == device.as_ref();
        Ok(mounts(process)?.into_iter().filter(is_of_volume).map(|it| it.point).collect())
    }
}

/// Options that a bind mount cannot have are left out.
pub(crate) fn bind(source: &Path, point: &Path, options: &[&str]) -> io::Result<()> {
    mount(Some(source), point, NONE, MsFlags::MS_BIND, NONE)?;
    let flags = options.iter().map(|option| match *option {
        "ro" => MsFlags::MS_RDONLY,
        "noexec" => MsFlags::MS_NOEXEC,
        "nosuid" => MsFlags::MS_NOSUID,
        _ => MsFlags::empty(),
    });
    let flags: MsFlags = flags.collect();
    if !flags.is_empty() {
        mount(NONE, point, NONE, flags | MsFlags::MS_BIND | MsFlags::MS_REMOUNT, NONE)?;
    }
    Ok(())
}

pub(crate) fn unmount(point: &Path) -> io::Result<()> {
    Ok(umount(point)?)
}

pub(crate) fn or_gone(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) })
}

struct Mount {
    source: PathBuf,
    point: PathBuf,
}

/// No path in a lab holds a character that the kernel would escape.
fn mounts(process: &str) -> io::Result<Vec<Mount>> {
    let parse = |line: &str| {
        let mut fields = line.split(' ').skip(3).map(PathBuf::from);
        Some(Mount { source: fields.next()?, point: fields.next()? })
    };
    let table = fs::read_to_string(format!("/proc/{process}/mountinfo"))?;
    Ok(table.lines().filter_map(parse).collect())
}

fn losetup(options: &[&str], path: &Path) -> io::Result<String> {
    let output = Command::new("losetup").args(options).arg(path).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
