//! The kubelet's `image_manager` folder. It all blocks.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use podwright_core::file;
use serde_json::{Value, json};

use super::record::sha256;
use crate::files;

const PREFIX: &str = "sha256-";
const MAX_SIZE: u64 = 4 << 20;

pub(super) const PULLED: &str = "pulled";
pub(super) const PULLING: &str = "pulling";
/// Our own, which the kubelet passes over.
pub(super) const PRELOADED: &str = "podwright-preloaded";

pub(super) struct Folder {
    path: PathBuf,
    /// By subfolder and file name, what is not on disk yet. `None` removes the file.
    changes: BTreeMap<(&'static str, String), Option<Value>>,
}

/// The name of the file about an image's ID or name.
pub(super) fn file_name(about: &str) -> String {
    format!("{PREFIX}{}", sha256(about))
}

/// In the version that every kubelet with these files reads.
pub(super) fn of_kubelet(kind: &str, mut object: Value) -> Value {
    object["apiVersion"] = json!("kubelet.config.k8s.io/v1alpha1");
    object["kind"] = kind.into();
    object
}

impl Folder {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, changes: BTreeMap::new() }
    }

    /// Each file of a subfolder by name, and what `decode` makes of it unless it is damaged.
    pub(super) fn read<T>(
        &self,
        subfolder: &str,
        decode: impl Fn(&str, Value) -> Option<T>,
    ) -> io::Result<Vec<(String, Option<T>)>> {
        let folder = self.path.join(subfolder);
        let read = |name: String| {
            let path = folder.join(&name);
            let bytes = file::read_bounded(&path, MAX_SIZE).ok();
            let json = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let content = json.and_then(|json| decode(&name, json));
            if content.is_none() {
                tracing::warn!("{path:?} cannot be read, so its image may have to be pulled again");
            }
            (name, content)
        };
        let names = files::entry_names(&folder)?.into_iter();
        Ok(names.filter(|it| it.starts_with(PREFIX) && !it.ends_with(".tmp")).map(read).collect())
    }

    pub(super) fn change(&mut self, subfolder: &'static str, name: &str, content: Option<Value>) {
        self.changes.insert((subfolder, name.into()), content);
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub(super) fn is_pending(&self, subfolder: &'static str, name: &str) -> bool {
        self.changes.contains_key(&(subfolder, name.into()))
    }

    /// Makes the changes, and keeps those that fail for the next call.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        let mut failure = None;
        // An intent stays until the record that takes its place is there.
        for ends_intents in [false, true] {
            self.changes.retain(|(subfolder, name), content| {
                let is_due = ends_intents == (*subfolder == PULLING && content.is_none());
                !is_due
                    || apply(&self.path.join(subfolder), name, content.as_ref())
                        .map_err(|error| failure = Some(error))
                        .is_err()
            });
            failure.take().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

fn apply(folder: &Path, name: &str, content: Option<&Value>) -> io::Result<()> {
    let path = folder.join(name);
    let Some(content) = content else { return files::remove_file(&path) };
    files::create_dir(folder, 0o700)?;
    file::replace(&path, content.to_string().as_bytes(), 0o600)
}
