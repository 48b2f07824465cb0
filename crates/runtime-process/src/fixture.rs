//! Records of format version 1, for tests. Those in `recorded` are what the first release wrote
//! for a pod with a sidecar, with other paths and another boot's ID.

use std::{fs, path::Path};

use crate::store::{Entry, Store};

pub(crate) fn folder() -> &'static Path {
    concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1").as_ref()
}

/// A new sandbox or container of the pod `u1`, with these records.
pub(crate) fn entry(store: &Path, files: &[&str]) -> Entry {
    let entry = Store(store.into()).create("u1").unwrap();
    for file in files {
        fs::copy(folder().join(file), entry.folder.join(file)).unwrap();
    }
    entry
}
