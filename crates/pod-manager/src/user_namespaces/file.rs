//! The kubelet's record of a pod's range: `userns` in the pod's folder. All functions block.

use std::{collections::BTreeMap, io, path::Path};

use podwright_core::file::{is_missing, read_bounded, replace};
use serde::{Deserialize, Serialize};

use crate::{files, runtime::IdRange};

const NAME: &str = "userns";
const MAX_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stored {
    Nothing,
    Range(IdRange),
    Damaged,
}

impl Stored {
    pub(super) fn range(&self) -> Option<IdRange> {
        if let Self::Range(range) = self { Some(*range) } else { None }
    }
}

#[derive(PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    uid_mappings: [Mapping; 1],
    gid_mappings: [Mapping; 1],
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    host_id: u32,
    container_id: u32,
    length: u32,
}

impl Record {
    fn new(IdRange { host_id, length }: IdRange) -> Self {
        let mappings = [Mapping { host_id, container_id: 0, length }];
        Self { uid_mappings: mappings, gid_mappings: mappings }
    }
}

pub(super) fn read(pod_dir: &Path) -> Stored {
    let record = match read_bounded(&pod_dir.join(NAME), MAX_BYTES) {
        Err(error) if is_missing(&error) => return Stored::Nothing,
        read => read.ok().and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok()),
    };
    let Some(record) = record else { return Stored::Damaged };
    let [Mapping { host_id, length, .. }] = record.uid_mappings;
    let range = IdRange { host_id, length };
    // The node's own users must never be a pod's.
    let is_sound = host_id >= 1 << 16 && length > 0 && record == Record::new(range);
    if is_sound { Stored::Range(range) } else { Stored::Damaged }
}

/// By UID, of the pods that have a file.
pub(super) fn read_all(pods_dir: &Path) -> io::Result<BTreeMap<String, Stored>> {
    let all =
        files::entry_names(pods_dir)?.into_iter().map(|uid| (read(&pods_dir.join(&uid)), uid));
    Ok(all.filter(|(stored, _)| *stored != Stored::Nothing).map(|(it, uid)| (uid, it)).collect())
}

pub(super) fn write(pod_dir: &Path, range: IdRange) -> io::Result<()> {
    files::create_dir(pod_dir, 0o750)?;
    replace(&pod_dir.join(NAME), &serde_json::to_vec(&Record::new(range))?, 0o600)
}

pub(super) fn remove(pod_dir: &Path) -> io::Result<()> {
    files::remove_file(&pod_dir.join(NAME))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// As kubelet 1.34.3 wrote it.
    const KUBELETS: &str = r#"{"uidMappings":[{"hostId":2151874560,"containerId":0,"length":65536}],"gidMappings":[{"hostId":2151874560,"containerId":0,"length":65536}]}"#;

    #[test]
    fn the_file_is_the_kubelets_to_the_byte_and_any_other_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let (pod_dir, range) = (folder.path(), IdRange { host_id: 2_151_874_560, length: 65536 });
        assert_eq!(read(pod_dir), Stored::Nothing);
        write(pod_dir, range).unwrap();
        assert_eq!(fs::read_to_string(pod_dir.join(NAME)).unwrap(), KUBELETS);
        assert_eq!(read(pod_dir), Stored::Range(range));

        let root = KUBELETS.replace("2151874560", "0");
        for bad in ["", &KUBELETS[..40], &root, &KUBELETS.replacen("65536", "1", 1)] {
            fs::write(pod_dir.join(NAME), bad).unwrap();
            assert_eq!(read(pod_dir), Stored::Damaged, "{bad}");
        }
    }
}
