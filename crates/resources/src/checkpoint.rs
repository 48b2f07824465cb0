//! The kubelet's checkpoint files, whose checksums are taken of Go's debug print of their content.

use std::{collections::BTreeMap, fmt::Display, io, path::Path};

use podwright_core::{file, hash::fnv1a};
use serde::{Serialize, de::DeserializeOwned};

const MAX_SIZE: u64 = 16 << 20;

pub(crate) trait Checkpoint: Serialize + DeserializeOwned + Send + 'static {
    /// Its name in the root folder.
    const FILE: &str;
    const GO_TYPE: &str;

    /// What a kubelet that pins nothing expects to find.
    fn unpinned() -> Self;

    fn checksum(&mut self) -> &mut u32;

    /// All but the checksum, as Go prints them.
    fn go_fields(&self) -> String;

    fn expected_checksum(&self) -> u32 {
        let (name, fields) = (Self::GO_TYPE, self.go_fields());
        fnv1a(format!("(*state.{name}){{{fields} Checksum:(checksum.Checksum)0}}").bytes())
    }

    fn encode(mut self) -> Vec<u8> {
        *self.checksum() = self.expected_checksum();
        // Only a map with keys that JSON cannot have would fail.
        serde_json::to_vec(&self).unwrap_or_default()
    }

    fn decode(bytes: &[u8]) -> Result<Self, CheckpointError> {
        let mut checkpoint: Self = serde_json::from_slice(bytes)?;
        let is_intact = checkpoint.expected_checksum() == *checkpoint.checksum();
        is_intact.then_some(checkpoint).ok_or(CheckpointError::Checksum)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CheckpointError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Format(#[from] serde_json::Error),
    #[error("its checksum is wrong")]
    Checksum,
}

/// Blocks.
pub(crate) fn read<C: Checkpoint>(path: &Path) -> Result<Option<C>, CheckpointError> {
    match file::read_bounded(path, MAX_SIZE) {
        Err(error) if file::is_missing(&error) => Ok(None),
        read => C::decode(&read?).map(Some),
    }
}

/// Whether a checkpoint names the static policy, whatever else it holds. Blocks.
pub(crate) fn is_static(path: &Path) -> bool {
    let bytes = file::read_bounded(path, MAX_SIZE).unwrap_or_default();
    let checkpoint = serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default();
    checkpoint["policyName"].as_str().is_some_and(|name| name.eq_ignore_ascii_case("static"))
}

/// As Go prints a slice.
pub(crate) fn slice<T>(items: impl IntoIterator<Item = T>, print: impl Fn(T) -> String) -> String {
    format!("[{}]", items.into_iter().map(print).collect::<Vec<_>>().join(" "))
}

/// As Go prints a map.
pub(crate) fn map<K: Display, V>(map: &BTreeMap<K, V>, print: impl Fn(&V) -> String) -> String {
    format!("map{}", slice(map, |(key, value)| format!("{key}:{}", print(value))))
}
