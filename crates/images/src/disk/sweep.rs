//! Deletes what nothing needs, and what a crash has left.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
};

use podwright_core::file::{at, found, set_aside};

use super::{Disk, Lock, NEEDS, Work, entries, layers::folder_name, read};
use crate::digest::Digest;

impl Disk {
    /// Forgets the images that a power cut or a damaged disk has spoiled. They can be pulled again.
    pub(super) fn repair(&self, _alone: &Lock) -> io::Result<()> {
        let images = self.root.join("images");
        let drafts = entries(&images)?.into_iter().filter(|name| name.ends_with(".tmp"));
        for draft in drafts.map(|name| images.join(name)).chain([self.root.join("names.json.tmp")])
        {
            found(fs::remove_file(&draft)).map_err(at(&draft))?;
        }
        unless_damaged(self.names(), &self.root.join("names.json"))?;
        for id in self.ids()? {
            let path = self.record_path(&id);
            for layer in unless_damaged(self.record(&id), &path)?.iter().flat_map(|it| &it.layers) {
                if !self.layers.has(layer)? {
                    tracing::warn!("forgetting the image {id}: not all of it reached the disk");
                    fs::remove_file(&path).map_err(at(&path))?;
                    break;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn sweep(&self) -> io::Result<()> {
        // First, or a pull that was killed would keep its layers.
        self.clear_work()?;
        self.discard_layers(&Lock::exclusive(&self.root)?)?;
        self.clear_work()
    }

    fn clear_work(&self) -> io::Result<()> {
        let work = self.root.join("work");
        entries(&work)?.iter().try_for_each(|name| Work::adopt(work.join(name)).map(drop))
    }

    /// Only moves them, so that the lock is soon free.
    fn discard_layers(&self, alone: &Lock) -> io::Result<()> {
        let (ids, work) = (self.ids()?, self.root.join("work"));
        let mut needed = Vec::new();
        for id in &ids {
            needed.extend(self.record(id)?.into_iter().flat_map(|it| it.layers));
        }
        for job in entries(&work)?.iter().filter(|name| name.starts_with("job-")) {
            match read::<Vec<Digest>>(&work.join(job).join(NEEDS)) {
                Ok(layers) => needed.extend(layers.into_iter().flatten()),
                // The job could not write it, and is ending.
                Err(error) if error.kind() == ErrorKind::InvalidData => {}
                Err(error) => return Err(error),
            }
        }
        let needed = BTreeSet::from_iter(needed.iter().map(folder_name));
        // A container may run from an image whose record was damaged.
        let keep_all = self.live_leases(alone)?.keys().any(|id| !ids.contains(id));
        let files = entries(&self.layers.dir)?;
        let mut idle = Vec::new();
        for name in BTreeSet::from_iter(files.iter().map(|it| it.trim_end_matches(".json"))) {
            if !((keep_all || needed.contains(name)) && self.layers.is_whole(name)?) {
                idle.push(self.layers.dir.join(name));
            }
        }
        if idle.is_empty() {
            return Ok(());
        }
        // No record may come back after a power cut, to vouch for what is gone.
        File::open(self.root.join("images"))?.sync_all()?;
        for path in &idle {
            found(fs::remove_file(path.with_extension("json"))).map_err(at(path))?;
        }
        File::open(&self.layers.dir)?.sync_all()?;
        for path in &idle {
            if let Some(folder) = found(fs::metadata(path)).map_err(at(path))? {
                fs::rename(path, work.join(format!("old-{}", folder.ino()))).map_err(at(path))?;
            }
        }
        Ok(())
    }
}

fn unless_damaged<T: Default>(content: io::Result<T>, path: &Path) -> io::Result<T> {
    match content {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            let outcome = set_aside(path);
            tracing::warn!("{error}; {outcome}");
            Ok(T::default())
        }
        content => content,
    }
}
