//! The books on disk, as the kubelet's two checkpoints.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use podwright_core::{file, sync::lock};
use tokio::task::spawn_blocking;

use super::books::Books;
use crate::{
    checkpoint::{Checkpoint, is_static, read},
    cpus::{CpuCheckpoint, Cpus},
    memory::{Memory, MemoryCheckpoint},
};

pub(super) struct Store {
    root_dir: PathBuf,
    /// By file name. Whoever writes holds it.
    written: Arc<tokio::sync::Mutex<BTreeMap<&'static str, Vec<u8>>>>,
}

/// The kinds of resource of which the checkpoint does not tell what containers have.
pub(super) struct Lost {
    pub(super) cpus: bool,
    pub(super) memory: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot record which CPUs and memory are taken")]
pub(super) struct SaveError(#[from] io::Error);

impl Store {
    pub(super) fn new(root_dir: PathBuf) -> Self {
        Self { root_dir, written: Arc::default() }
    }

    pub(super) async fn load(&self, books: &Mutex<Books>) -> Lost {
        Lost {
            cpus: self.is_lost(books, |books| books.cpus.as_mut(), Cpus::load).await,
            memory: self.is_lost(books, |books| books.memory.as_mut(), Memory::load).await,
        }
    }

    async fn is_lost<C: Checkpoint, M>(
        &self,
        books: &Mutex<Books>,
        manager: fn(&mut Books) -> Option<&mut M>,
        load: fn(&mut M, &C),
    ) -> bool {
        let path = self.root_dir.join(C::FILE);
        let file = path.clone();
        let found = spawn_blocking(move || (read(&file), is_static(&file))).await;
        let (read, was_static) =
            found.unwrap_or_else(|it| (Err(io::Error::from(it).into()), false));
        let why = match (read, manager(&mut lock(books))) {
            (_, None) if !was_static => return false,
            (Ok(None), _) => return true,
            (Err(error), Some(_)) => error.to_string(),
            // One of another policy is empty, and rightly so.
            (Ok(Some(checkpoint)), Some(manager)) => {
                load(manager, &checkpoint);
                return false;
            }
            (_, None) => "the policy has changed".into(),
        };
        tracing::warn!("rebuilding {path:?} from the runtime: {why}");
        true
    }

    /// Writes the files that are behind the books.
    pub(super) async fn save(&self, books: &Mutex<Books>) -> Result<(), SaveError> {
        let mut written = self.written.clone().lock_owned().await;
        let files = {
            let Books { cpus, memory, .. } = &*lock(books);
            [
                file_of(cpus.as_ref().map(Cpus::checkpoint)),
                file_of(memory.as_ref().map(Memory::checkpoint)),
            ]
        };
        let root_dir = self.root_dir.clone();
        let write = move || {
            for (name, is_in_use, bytes) in files {
                let path = root_dir.join(name);
                if written.get(name) != Some(&bytes) && (is_in_use || is_static(&path)) {
                    // A failure may come after the file has been replaced.
                    written.remove(name);
                    std::fs::create_dir_all(&root_dir)?;
                    file::replace(&path, &bytes, 0o600)?;
                }
                written.insert(name, bytes);
            }
            Ok(())
        };
        spawn_blocking(write).await.map_err(io::Error::from)?
    }
}

fn file_of<C: Checkpoint>(checkpoint: Option<C>) -> (&'static str, bool, Vec<u8>) {
    (C::FILE, checkpoint.is_some(), checkpoint.unwrap_or_else(C::unpinned).encode())
}

/// Blocks.
pub(super) fn is_left_over(root_dir: &Path) -> bool {
    [CpuCheckpoint::FILE, MemoryCheckpoint::FILE].iter().any(|name| is_static(&root_dir.join(name)))
}
