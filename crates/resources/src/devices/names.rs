//! A second record of which resources are those of plugins. A Node goes on listing them if the
//! checkpoint is lost, and a pod must not be given one as if it were only counted.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use podwright_core::file;

const NAME: &str = "device-resources.json";
const MAX_BYTES: u64 = 1 << 20;

/// Its methods block. A node that has never had a plugin has no such file.
pub(super) struct Names {
    path: PathBuf,
    pub(super) saved: BTreeSet<String>,
}

impl Names {
    pub(super) fn open(folder: &Path) -> Self {
        let path = folder.join(NAME);
        let bytes = file::read_bounded(&path, MAX_BYTES).unwrap_or_default();
        Self { path, saved: serde_json::from_slice(&bytes).unwrap_or_default() }
    }

    /// A failure holds up no pod, since the checkpoint has the names too.
    pub(super) fn save(&mut self, names: BTreeSet<String>) {
        if names == self.saved {
            return;
        }
        let bytes = serde_json::to_vec(&names).map_err(io::Error::from);
        match bytes.and_then(|bytes| file::replace(&self.path, &bytes, 0o600)) {
            Ok(()) => self.saved = names,
            Err(error) => tracing::warn!("cannot write {:?}: {error}", self.path),
        }
    }
}
