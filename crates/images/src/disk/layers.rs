//! Unpacked layers, each with a record beside it.
//!
//! A layer is used before it has reached the disk, since waiting for that could double the time of
//! a pull. Until then its record has a second line, with the ID of this boot. After a power cut
//! that line is stale, or the record is torn or missing, and the layer counts for nothing.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use podwright_core::{
    file::{at, found},
    usage::FsUsage,
};
use serde::{Deserialize, Serialize};

use super::entries;
use crate::digest::Digest;

#[derive(Serialize, Deserialize)]
struct Record {
    chain_id: Digest,
    bytes: u64,
    inodes: u64,
}

pub(crate) struct Layers {
    pub(super) dir: PathBuf,
    pub(super) boot_id: &'static str,
}

/// Short, so that 128 fit in a mount's options. The record has the whole ID.
pub(crate) fn folder_name(chain_id: &Digest) -> &str {
    &chain_id.hex()[..24]
}

impl Layers {
    pub(crate) fn path(&self, chain_id: &Digest) -> PathBuf {
        self.dir.join(folder_name(chain_id))
    }

    /// The record of a layer that is whole.
    fn record(&self, name: &str) -> io::Result<Option<Record>> {
        let path = self.dir.join(name).with_extension("json");
        let text = found(fs::read(&path)).map_err(at(&path))?.unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let trusted = text.split_once('\n').filter(|(_, boot)| ["", self.boot_id].contains(boot));
        Ok(trusted.and_then(|(json, _)| serde_json::from_str(json).ok()))
    }

    pub(super) fn is_whole(&self, name: &str) -> io::Result<bool> {
        Ok(self.record(name)?.is_some() && self.dir.join(name).try_exists()?)
    }

    pub(crate) fn has(&self, chain_id: &Digest) -> io::Result<bool> {
        match self.record(folder_name(chain_id))? {
            Some(other) if other.chain_id != *chain_id => Err(io::Error::other(format!(
                "the layer {chain_id} would have the same folder as {}",
                other.chain_id
            ))),
            record => Ok(record.is_some() && self.path(chain_id).try_exists()?),
        }
    }

    /// The caller holds the store's lock, and the layer's claim.
    pub(super) fn add(&self, chain_id: &Digest, tree: &Path, used: FsUsage) -> io::Result<()> {
        let record = Record { chain_id: chain_id.clone(), bytes: used.bytes, inodes: used.inodes };
        let text = format!("{}\n{}", serde_json::to_string(&record)?, self.boot_id);
        let path = self.path(chain_id);
        fs::write(path.with_extension("json"), text)
            .and_then(|()| fs::rename(tree, &path))
            .map_err(at(&path))
    }

    fn records(&self) -> io::Result<Vec<String>> {
        let files = entries(&self.dir)?;
        Ok(files.iter().filter_map(|it| it.strip_suffix(".json")).map(Into::into).collect())
    }

    pub(crate) fn usage(&self) -> io::Result<FsUsage> {
        self.records()?.iter().try_fold(FsUsage::default(), |sum, name| {
            let used = self.record(name)?.map(|it| FsUsage { bytes: it.bytes, inodes: it.inodes });
            Ok(sum + used.unwrap_or_default())
        })
    }

    /// Waits until the layers are on the disk, and notes that they are.
    pub(crate) fn flush(&self) -> io::Result<()> {
        let mut waiting = Vec::new();
        for name in self.records()? {
            let path = self.dir.join(name).with_extension("json");
            // Held open, so that a layer that is deleted and made again meanwhile is not marked.
            let Some(file) = found(File::options().read(true).write(true).open(&path))? else {
                continue;
            };
            let text = io::read_to_string(&file).unwrap_or_default();
            if let Some(kept) = text.strip_suffix(self.boot_id) {
                waiting.push((file, kept.len() as u64));
            }
        }
        let Some((any, _)) = waiting.first() else { return Ok(()) };
        rustix::fs::syncfs(any).map_err(io::Error::from).map_err(at(&self.dir))?;
        waiting.iter().try_for_each(|(file, length)| file.set_len(*length))?;
        waiting.iter().try_for_each(|(file, _)| file.sync_all())
    }
}
