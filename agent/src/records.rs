//! Which runtime's pods a root folder holds. Another would start second copies of them, or take
//! their volumes for leftovers.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use podwright_config::RuntimeKind;

/// The runtimes that keep records in the root folder: each with its word for `--runtime`, its name,
/// and its folder.
const ALL: [(RuntimeKind, &str, &str, &str); 2] = [
    (RuntimeKind::Process, "process", "the process runtime", "processes"),
    (RuntimeKind::Oci, "oci", "the built-in runtime", "oci/pods"),
];

/// Where the process runtime keeps its records.
pub(crate) fn of_processes(root_dir: &Path) -> PathBuf {
    root_dir.join(ALL[0].3)
}

/// The runtime that has pods on record, if any has. Stopped pods count too: their volumes are kept
/// for the next start.
pub(crate) fn holder(root_dir: &Path) -> Option<RuntimeKind> {
    let has_pods =
        |folder| fs::read_dir(root_dir.join(folder)).is_ok_and(|mut it| it.next().is_some());
    ALL.iter().find(|it| has_pods(it.3)).map(|it| it.0)
}

/// Fails unless this runtime may use the folder.
pub(crate) fn require_only(root_dir: &Path, kind: RuntimeKind) -> Result<()> {
    let (path, holder) = (root_dir.display(), holder(root_dir));
    let word = |path: &Path| quoted(&path.to_string_lossy());
    for (other, flag, name, folder) in ALL {
        let records = root_dir.join(folder);
        if other != kind {
            ensure!(
                holder != Some(other),
                "{path} holds pods of {name}; add --runtime {flag}, or give them up with \
                 `podwright stop --root-dir {} && rm -r {}`",
                word(root_dir),
                word(&records)
            );
            continue;
        }
        // The records say what to run and to kill, so those of another user are not acted on.
        if let Ok(owner) = fs::metadata(&records).map(|folder| folder.uid()) {
            ensure!(
                owner == nix::unistd::geteuid().as_raw(),
                "{} belongs to the user {owner}; run as that user, or change --root-dir",
                records.display()
            );
        }
        // A pod of ours has files for a container only while it is on record.
        let is_foreign = |pod: fs::DirEntry| {
            !records.exists()
                || (pod.path().join("containers").exists()
                    && !records.join(pod.file_name()).exists())
        };
        let mut pods = fs::read_dir(root_dir.join("pods")).into_iter().flatten().flatten();
        ensure!(
            holder.is_some_and(|it| it != kind) || !pods.any(is_foreign),
            "{path} holds the pods of a container runtime, not of {name}; change --root-dir"
        );
    }
    Ok(())
}

/// One word for a shell.
pub(crate) fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn process_pods_keep_another_runtime_out_until_their_records_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (root, records) = (folder.path(), of_processes(folder.path()));
        fs::create_dir(&records).unwrap();
        require_only(root, RuntimeKind::Cri).unwrap();

        fs::create_dir(records.join("uid")).unwrap();
        fs::create_dir_all(root.join("pods/uid/containers")).unwrap();
        let error = require_only(root, RuntimeKind::Cri).unwrap_err().to_string();
        assert!(error.contains("add --runtime process"), "{error}");
        assert!(error.ends_with(&format!("rm -r {}`", records.display())), "{error}");

        let error = require_only(root, RuntimeKind::Oci).unwrap_err().to_string();
        assert!(error.contains("add --runtime process"), "{error}");
        require_only(root, RuntimeKind::Process).unwrap();

        fs::remove_dir_all(records).unwrap();
        require_only(root, RuntimeKind::Cri).unwrap();
    }
}
