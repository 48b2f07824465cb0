//! The format of the kubelet's two files of sizes: an entry for each pod, by its UID. It all blocks.

use std::{
    io::{self, ErrorKind},
    path::Path,
};

use podwright_core::file;
use serde_json::{Map, Value, json};

pub(super) const MAX_SIZE: u64 = 4 << 20;

pub(super) type Entries = Map<String, Value>;

/// A file that is missing has none. One that cannot be understood is [`ErrorKind::InvalidData`].
pub(super) fn read(path: &Path) -> io::Result<Entries> {
    let entries = match file::read_bounded(path, MAX_SIZE) {
        Ok(bytes) => unseal(&bytes),
        Err(error) if file::is_missing(&error) => Some(Entries::new()),
        Err(error) if error.kind() == ErrorKind::FileTooLarge => None,
        Err(error) => return Err(file::at(path)(error)),
    };
    let why = "it is damaged, or not in the format of kubelet 1.34";
    entries.ok_or_else(|| io::Error::new(ErrorKind::InvalidData, why))
}

/// A power cut may undo it, but ends the containers too.
pub(super) fn write(path: &Path, entries: Entries) -> io::Result<()> {
    let draft = path.with_added_extension("tmp");
    crate::files::remove_file(&draft)?;
    let sealed = seal(&json!({"entries": entries}).to_string());
    file::replace_by_way_of(&draft, path, sealed.to_string().as_bytes(), 0o600)
}

/// The checksum is FNV-1a over Go's debug print of the string.
pub(super) fn seal(data: &str) -> Value {
    let checksum = podwright_core::hash::fnv1a("(string)".bytes().chain(data.bytes()));
    json!({"data": data, "checksum": checksum})
}

/// The entries of a file that [`seal`] makes again exactly, which shows that the format is the known one.
fn unseal(bytes: &[u8]) -> Option<Entries> {
    let file: Value = serde_json::from_slice(bytes).ok()?;
    let data = file["data"].as_str().filter(|data| seal(data) == file)?;
    match serde_json::from_str::<Value>(data).ok()?.as_object_mut()?.remove("entries") {
        None | Some(Value::Null) => Some(Entries::new()),
        Some(Value::Object(entries)) => Some(entries),
        Some(_) => None,
    }
}
