//! The folders of sandboxes and containers, `UID/NONCE`. It all blocks.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use podwright_core::{
    file::{at, found},
    names::is_file_name,
};
use podwright_host::tree::{self, OnMount};
use podwright_runtime::Run;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    id,
    processes::Process,
    record::{ContainerRecord, SPARE, SPARE_SIZE},
};

/// What a runtime adds to the records of its pods. It all blocks.
pub trait Backend: Send + Sync + 'static {
    /// Its own part of a container's record.
    type Run: Serialize + DeserializeOwned + Send + 'static;

    /// Whether containers can run in a sandbox that was started in this boot and not stopped.
    fn is_intact(&self, _sandbox: &Entry) -> bool {
        true
    }

    /// Fills in what only it knows of a run. Returns the run's [`devices`].
    ///
    /// [`devices`]: podwright_runtime::FoundContainer::devices
    fn describe(&self, _own: Self::Run, _run: &mut Run) -> Option<String> {
        None
    }

    /// Kills what is left of a run of this boot whose supervisor has died.
    fn kill(&self, id: &str, own: &Self::Run, first: Option<Process>) -> io::Result<()>;

    /// Frees what a run had on the host, once none of its processes is left. It may be repeated.
    fn release(&self, id: &str, record: &ContainerRecord<Self::Run>) -> io::Result<()>;
}

/// The absolute path of the records. Only one runtime may use it at a time.
pub struct Store(pub PathBuf);

/// A sandbox or a container.
#[derive(Clone)]
pub struct Entry {
    /// Its ID.
    pub id: String,
    /// Its pod's UID.
    pub uid: String,
    /// The folder of its records.
    pub folder: PathBuf,
}

impl Store {
    /// `None` for an ID that cannot be one of ours.
    pub fn entry(&self, id: &str) -> Option<Entry> {
        let (uid, nonce) = id::split(id)?;
        Some(Entry { id: id.into(), folder: self.pod_dir(&uid)?.join(nonce), uid })
    }

    fn pod_dir(&self, uid: &str) -> Option<PathBuf> {
        is_file_name(uid).then(|| self.0.join(uid))
    }

    /// A new folder, which counts for nothing until it has its record.
    pub fn create(&self, uid: &str) -> io::Result<Entry> {
        let entry = self.entry(&id::new(uid));
        let entry = entry.ok_or_else(|| io::Error::other("the pod's UID is no file name"))?;
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&entry.folder);
        let created =
            created.and_then(|()| fs::write(entry.folder.join(SPARE), [b' '; SPARE_SIZE]));
        created.map_err(at(&entry.folder)).inspect_err(|_| drop(self.discard(&entry)))?;
        Ok(entry)
    }

    /// The pods that have a folder.
    pub fn uids(&self) -> io::Result<Vec<String>> {
        folder_names(&self.0)
    }

    pub(crate) fn entries(&self, uid: &str) -> io::Result<Vec<Entry>> {
        let names = self.pod_dir(uid).map_or(Ok(Vec::new()), |dir| folder_names(&dir))?;
        Ok(names.iter().filter_map(|nonce| self.entry(&id::join(uid, nonce)?)).collect())
    }

    /// Removes an entry that came to nothing, and its pod's folder if that is then empty.
    pub fn discard(&self, entry: &Entry) -> io::Result<()> {
        entry.remove()?;
        let _has_others = self.pod_dir(&entry.uid).map(fs::remove_dir);
        Ok(())
    }

    /// Removes a pod's folder, with whatever a crash left half made in it.
    pub(crate) fn remove_pod(&self, uid: &str) -> io::Result<()> {
        self.pod_dir(uid).map_or(Ok(()), |dir| remove_tree(&dir))
    }
}

impl Entry {
    /// It is renamed first, so that no reader finds only some of its records.
    pub fn remove(&self) -> io::Result<()> {
        let aside = self.folder.with_extension("gone");
        found(fs::rename(&self.folder, &aside)).map_err(at(&self.folder))?;
        remove_tree(&aside)
    }
}

fn remove_tree(path: &Path) -> io::Result<()> {
    tree::remove(path, OnMount::Fail).map_err(at(path))
}

fn folder_names(parent: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in found(fs::read_dir(parent)).map_err(at(parent))?.into_iter().flatten() {
        let entry = entry.map_err(at(parent))?;
        if found(entry.file_type()).map_err(at(&entry.path()))?.is_some_and(|kind| kind.is_dir()) {
            names.extend(entry.file_name().into_string());
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_id_leads_outside_the_store() {
        let store = Store("/state".into());
        let entry = store.entry("a-b-00000000000000ff").unwrap();
        assert_eq!(entry.folder, Path::new("/state/a-b/00000000000000ff"));
        for id in ["", "a", "a-..", "..-00000000000000ff", "/etc-00000000000000ff", "a-ff"] {
            assert!(store.entry(id).is_none(), "{id}");
        }
    }

    #[test]
    fn new_ids_have_64_digits_and_old_ones_stay_as_they_were() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store(folder.path().into());
        for uid in ["7d0c1a52-5a0e-4c0b-9a57-0f6f6f0c2b11", "7d0c1a525a0e4c0b9a570f6f6f0c2b11"] {
            let new = store.create(uid).unwrap();
            assert!(new.id.len() == 64 && new.id.bytes().all(|it| it.is_ascii_hexdigit()));
            assert_eq!(store.entry(&new.id).unwrap().folder, new.folder);
            fs::create_dir(folder.path().join(uid).join("00000000000000ff")).unwrap();

            let mut found = Vec::from_iter(store.entries(uid).unwrap());
            found.sort_by_key(|entry| entry.id.len());
            let found = Vec::from_iter(found.iter().map(|entry| (&*entry.id, &*entry.uid)));
            assert_eq!(found, [(&*format!("{uid}-00000000000000ff"), uid), (&new.id, uid)]);
        }
    }
}
