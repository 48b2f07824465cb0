//! The store's folder. It all blocks.
//!
//! | Path | Holds |
//! |---|---|
//! | `format.json` | The version, and whether the layers are rootless |
//! | `names.json` | The ID for each name. A name whose image is gone counts for nothing |
//! | `images/ID.json` | An image's size, config and layers. It never changes |
//! | `layers/` | See [`layers`] |
//! | `leases/ID.HASH` | A link to the holder |
//! | `work/` | What is being made or deleted |
//!
//! Whoever comes to rely on a layer or an image shares the lock on the folder, and whoever deletes
//! one has it alone. Deleting writes no file, so it works on a full disk.

mod layers;
mod sweep;
mod work;

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use layers::{Layers, folder_name};
use podwright_core::{
    file::{self, at, found, is_missing},
    usage::FsUsage,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use work::Lock;
pub(crate) use work::Work;

use crate::{Error, ImageConfig, digest::Digest};

const VERSION: u32 = 1;
/// In a pull's folder: the chain IDs of the layers that it counts on.
const NEEDS: &str = "needs.json";

#[derive(Serialize, Deserialize)]
struct Format {
    version: u32,
    #[serde(default)]
    rootless: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) size: u64,
    pub(crate) config: ImageConfig,
    /// Chain IDs, from the bottom up.
    pub(crate) layers: Vec<Digest>,
}

pub(crate) type Names = BTreeMap<String, Digest>;

pub(crate) struct Disk {
    root: PathBuf,
    pub(crate) layers: Layers,
}

impl Disk {
    pub(crate) fn open(root: &Path, rootless: bool) -> Result<Self, Error> {
        let create = |path: &Path| fs::create_dir_all(path).map_err(at(path));
        create(root)?;
        let root = root.canonicalize().map_err(at(root))?;
        let lock = Lock::exclusive(&root)?;
        let format = root.join("format.json");
        match read::<Format>(&format)? {
            Some(Format { version, .. }) if version != VERSION => {
                return Err(Error::Format { root, version });
            }
            Some(found) if found.rootless != rootless => {
                return Err(Error::Privilege { root, rootless: found.rootless });
            }
            Some(_) => {}
            None => write(&format, &Format { version: VERSION, rootless })?,
        }
        // The layers hold set-user-ID programs and devices.
        fs::set_permissions(&root, Permissions::from_mode(0o700)).map_err(at(&root))?;
        ["images", "layers", "leases", "work"].iter().try_for_each(|it| create(&root.join(it)))?;
        let layers = Layers { dir: root.join("layers"), boot_id: podwright_host::boot_id() };
        let disk = Self { root, layers };
        disk.repair(&lock)?;
        drop(lock);
        disk.sweep()?;
        Ok(disk)
    }

    /// Nothing is deleted while this is held.
    pub(crate) fn hold(&self) -> io::Result<Lock> {
        Lock::shared(&self.root)
    }

    fn record_path(&self, id: &Digest) -> PathBuf {
        self.root.join(format!("images/{}.json", id.hex()))
    }

    pub(crate) fn record(&self, id: &Digest) -> io::Result<Option<Record>> {
        read(&self.record_path(id))
    }

    pub(crate) fn ids(&self) -> io::Result<Vec<Digest>> {
        let files = entries(&self.root.join("images"))?;
        Ok(files.iter().filter_map(|it| id_from(it.strip_suffix(".json")?)).collect())
    }

    pub(crate) fn names(&self) -> io::Result<Names> {
        Ok(read(&self.root.join("names.json"))?.unwrap_or_default())
    }

    /// Adds an image whose layers are all there, or only names for it, which others may lose.
    pub(crate) fn add(
        &self,
        _held: &Lock,
        id: &Digest,
        record: &Record,
        new_names: &[String],
    ) -> io::Result<()> {
        let _writer = Lock::exclusive(&self.root.join("images"))?;
        let (ids, before) = (self.ids()?, self.names()?);
        let mut names = before.clone();
        names.retain(|_, id| ids.contains(id));
        names.extend(new_names.iter().map(|name| (name.clone(), id.clone())));

        if !ids.contains(id) {
            write(&self.record_path(id), record)?;
        }
        if names == before {
            return Ok(());
        }
        write(&self.root.join("names.json"), &names)
    }

    /// A folder for a pull or an import.
    pub(crate) fn begin(&self) -> io::Result<Work> {
        let mut claims = (0..).map(|n: u64| Work::claim(self.root.join(format!("work/job-{n}"))));
        claims.find_map(Result::transpose).unwrap_or_else(|| Err(ErrorKind::ResourceBusy.into()))
    }

    /// Keeps these layers from being swept for as long as the result lives.
    pub(crate) fn reserve(&self, layers: &[Digest]) -> io::Result<Work> {
        let (job, _held) = (self.begin()?, self.hold()?);
        let path = job.path.join(NEEDS);
        fs::write(&path, serde_json::to_vec(layers)?).map_err(at(&path))?;
        Ok(job)
    }

    /// The right to unpack a layer, and a folder for that, unless another pull has it.
    pub(crate) fn claim(&self, chain_id: &Digest) -> io::Result<Option<Work>> {
        Work::claim(self.root.join("work").join(folder_name(chain_id)))
    }

    pub(crate) fn add_layer(
        &self,
        chain_id: &Digest,
        tree: &Path,
        used: FsUsage,
    ) -> io::Result<()> {
        let _held = self.hold()?;
        self.layers.add(chain_id, tree, used)
    }

    /// Not synced: a power cut that loses the lease has also ended the container.
    pub(crate) fn lease(&self, _held: &Lock, id: &Digest, holder: &Path) -> io::Result<()> {
        let holder = holder.canonicalize().map_err(at(holder))?;
        let hash = Digest::of(holder.as_os_str().as_bytes());
        let path = self.root.join(format!("leases/{}.{}", id.hex(), hash.hex()));
        match symlink(holder, &path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result.map_err(at(&path)),
        }
    }

    /// A holder for each image that has one. Deletes the other leases.
    pub(crate) fn leases(&self) -> io::Result<BTreeMap<Digest, PathBuf>> {
        self.live_leases(&Lock::exclusive(&self.root)?)
    }

    fn live_leases(&self, _alone: &Lock) -> io::Result<BTreeMap<Digest, PathBuf>> {
        let (dir, mut live) = (self.root.join("leases"), BTreeMap::new());
        for name in entries(&dir)? {
            let path = dir.join(&name);
            if fs::metadata(&path).is_err_and(|error| is_missing(&error)) {
                fs::remove_file(&path).map_err(at(&path))?;
            } else if let Some(id) = name.split('.').next().and_then(id_from) {
                live.insert(id, fs::read_link(&path).map_err(at(&path))?);
            }
        }
        Ok(live)
    }

    /// `name` is for the error.
    pub(crate) fn remove(&self, id: &Digest, name: &str) -> Result<(), Error> {
        let lock = Lock::exclusive(&self.root)?;
        if let Some(holder) = self.live_leases(&lock)?.remove(id) {
            return Err(Error::InUse { name: name.into(), holder });
        }
        let path = self.record_path(id);
        found(fs::remove_file(&path)).map_err(at(&path))?;
        drop(lock);
        Ok(self.sweep()?)
    }
}

pub(crate) fn id_from(hex: &str) -> Option<Digest> {
    Digest::parse(&format!("sha256:{hex}"))
}

/// In order.
fn entries(dir: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let names = fs::read_dir(dir).and_then(|entries| entries.map(name).collect());
    let mut names: Vec<String> = names.map_err(at(dir))?;
    names.sort_unstable();
    Ok(names)
}

/// What cannot be decoded is `InvalidData`.
fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let decode = |json: Vec<u8>| {
        serde_json::from_slice(&json).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    };
    found(fs::read(path).and_then(decode)).map_err(at(path))
}

fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    file::replace(path, &serde_json::to_vec(value)?, 0o600)
}
