//! Where CSI volumes and their records are. It is the kubelet's layout, so that either can take
//! over from the other.

use std::{
    fs,
    path::{Path, PathBuf},
};

use podwright_core::file::{self, is_missing};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::{
    disk::{At, found, make_dirs},
    error::Error,
    mount::is_mounted,
    paths::{DEVICES, VOLUMES},
};

pub(crate) const FOLDER: &str = "kubernetes.io~csi";
/// In the root folder.
pub(super) const PLUGIN_DIR: &str = "plugins/kubernetes.io/csi";
const RECORD: &str = "vol_data.json";
const MAX_RECORD_BYTES: u64 = 64 << 10;

pub(super) fn sha256(parts: &[&str]) -> String {
    let sum = digest(&SHA256, parts.concat().as_bytes());
    sum.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A volume, as its driver knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct VolumeId {
    #[serde(rename = "driverName")]
    pub(super) driver: String,
    #[serde(rename = "volumeHandle")]
    pub(super) handle: String,
}

impl VolumeId {
    /// Its name in the Node's status.
    pub(super) fn unique_name(&self) -> String {
        format!("kubernetes.io/csi/{}^{}", self.driver, self.handle)
    }

    pub(super) fn attachment_name(&self, node: &str) -> String {
        format!("csi-{}", sha256(&[&self.handle, &self.driver, node]))
    }
}

/// A `vol_data.json`. It is written before a call, and removed after the call that undoes it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(flatten)]
    pub(super) id: VolumeId,
    #[serde(rename = "attachmentID", skip_serializing_if = "Option::is_none")]
    pub(super) attachment: Option<String>,
    #[serde(rename = "nodeName", skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<String>,
    #[serde(rename = "seLinuxMountContext", skip_serializing_if = "Option::is_none")]
    pub(super) selinux_label: Option<String>,
    #[serde(rename = "specVolID", skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<String>,
    #[serde(rename = "volumeLifecycleMode", skip_serializing_if = "Option::is_none")]
    pub(super) lifecycle: Option<String>,
}

impl Record {
    /// Blocks. `None` if it is missing, or is no record, as a crash of the kubelet can leave it.
    pub(super) fn read(dir: &Path) -> Result<Option<Self>, Error> {
        let path = dir.join(RECORD);
        let bytes = match file::read_bounded(&path, MAX_RECORD_BYTES) {
            Err(error) if is_missing(&error) => return Ok(None),
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => return Ok(None),
            bytes => bytes.at("read", &path)?,
        };
        Ok(serde_json::from_slice(&bytes).ok().filter(|it: &Self| !it.id.handle.is_empty()))
    }

    /// Blocks.
    pub(super) fn write(&self, dir: &Path) -> Result<(), Error> {
        let (path, bytes) = (dir.join(RECORD), serde_json::to_vec(self).unwrap_or_default());
        if fs::read(&path).is_ok_and(|old| old == bytes) {
            return Ok(());
        }
        make_dirs(dir, 0o750)?;
        file::replace(&path, &bytes, 0o644).at("write", dir)
    }

    /// Blocks. Removes the record and its folder, which must hold nothing else.
    pub(super) fn remove(dir: &Path) -> Result<(), Error> {
        let path = dir.join(RECORD);
        [&path.with_added_extension("tmp"), &path, dir].into_iter().try_for_each(remove_unmounted)
    }
}

/// Blocks. Removes a file or an empty folder. What a driver has left mounted or filled stays.
pub(super) fn remove_unmounted(path: &Path) -> Result<(), Error> {
    if is_mounted(path)? {
        return Err(Error::Invalid(format!("{} is still mounted", path.display())));
    }
    let removed = match fs::remove_dir(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotADirectory => fs::remove_file(path),
        result => result,
    };
    found(removed).at("remove", path).map(drop)
}

/// One volume of one pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) pod_dir: PathBuf,
    /// That of its persistent volume or, if it has none, its name in the pod. With `~` for `/`.
    pub(crate) name: String,
    pub(crate) is_block: bool,
}

impl Target {
    /// The folder with its record or, for a block device, the link to that.
    pub(super) fn entry(&self) -> PathBuf {
        let kind = if self.is_block { DEVICES } else { VOLUMES };
        self.pod_dir.join(kind).join(FOLDER).join(&self.name)
    }

    /// What containers are given.
    pub(crate) fn path(&self) -> PathBuf {
        if self.is_block { self.entry() } else { self.entry().join("mount") }
    }

    /// Where the driver publishes it.
    pub(super) fn publish_path(&self, plugin_dir: &Path) -> PathBuf {
        match self.is_block {
            true => self.for_pod(plugin_dir.join(DEVICES).join("publish").join(&self.name)),
            false => self.path(),
        }
    }

    /// Where a block device is bound once more, which is how a kubelet finds it again.
    pub(super) fn map_path(&self, plugin_dir: &Path) -> PathBuf {
        self.for_pod(plugin_dir.join(DEVICES).join(&self.name).join("dev"))
    }

    fn for_pod(&self, dir: PathBuf) -> PathBuf {
        dir.join(self.pod_dir.file_name().unwrap_or_default())
    }

    pub(super) fn staging(&self, plugin_dir: &Path, id: &VolumeId) -> Staging {
        match self.is_block {
            true => Staging::of_device(plugin_dir, &self.name),
            false => Staging::at(plugin_dir.join(&id.driver).join(sha256(&[&id.handle]))),
        }
    }
}

/// Where a volume is staged for the whole node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Staging {
    pub(super) path: PathBuf,
    pub(super) record_dir: PathBuf,
    /// Folders that go with it: before the record, and after.
    folders: [Vec<PathBuf>; 2],
}

impl Staging {
    pub(super) fn at(record_dir: PathBuf) -> Self {
        Self { path: record_dir.join("globalmount"), record_dir, folders: Default::default() }
    }

    pub(super) fn of_device(plugin_dir: &Path, name: &str) -> Self {
        let devices = plugin_dir.join(DEVICES);
        let own = devices.join(name);
        Self {
            path: devices.join("staging").join(name),
            record_dir: own.join("data"),
            folders: [vec![devices.join("publish").join(name), own.join("dev")], vec![own]],
        }
    }

    pub(super) fn is_block(&self) -> bool {
        !self.folders[1].is_empty()
    }

    /// Blocks. The record outlasts all that may be mounted.
    pub(super) fn remove(&self) -> Result<(), Error> {
        if self.is_block() && !is_mounted(&self.path)? {
            // A driver may keep notes there. The volume's data cannot be among them.
            crate::tree::remove(&self.path, crate::tree::OnMount::Fail)?;
        }
        let [before, after] = &self.folders;
        [&self.path].into_iter().chain(before).try_for_each(|it| remove_unmounted(it))?;
        Record::remove(&self.record_dir)?;
        after.iter().try_for_each(|it| remove_unmounted(it))
    }
}

/// Blocks. Removes a pod's folder for a volume that has no record, unless that is mounted.
pub(crate) fn remove_unrecorded(dir: &Path) -> Result<(), Error> {
    if Record::read(dir)?.is_some() {
        return Err(Error::Invalid(format!("{} has not been unpublished", dir.display())));
    }
    if dir.is_symlink() {
        return match dir.exists() {
            true => Err(Error::Invalid(format!("{} is still mapped", dir.display()))),
            false => remove_unmounted(dir),
        };
    }
    remove_unmounted(&dir.join("mount"))?;
    Record::remove(dir)
}

/// Blocks. The name in a Node's status of the CSI volume that is mounted at a path, if the record
/// beside it tells.
pub fn volume_mounted_at(path: &Path) -> Option<String> {
    let path = path.to_str()?;
    let record_dir = match path.split_once(&format!("{PLUGIN_DIR}/{DEVICES}/")) {
        Some((root_dir, rest)) => {
            let rest = rest.trim_start_matches("publish/").trim_start_matches("staging/");
            let name = rest.split('/').next()?;
            Staging::of_device(&Path::new(root_dir).join(PLUGIN_DIR), name).record_dir
        }
        None => Path::new(path).parent()?.to_owned(),
    };
    Some(Record::read(&record_dir).ok()??.id.unique_name())
}
