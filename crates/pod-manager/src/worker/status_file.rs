//! Keeps a static pod's last status for the next agent, as the API server does for other pods.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::PodStatus;
use podwright_core::file;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::files;

const NAME: &str = "podwright-status.json";
const VERSION: u64 = 1;
const MAX_SIZE: u64 = 4 << 20;

pub(super) struct StatusFile {
    pod_dir: PathBuf,
    /// What was last read, or given to be written.
    kept: Option<Arc<PodStatus>>,
    /// At most one write. The worker does not wait for it, since a dead file server may hold up
    /// all work on the pod's folder.
    writing: JoinSet<io::Result<()>>,
    is_failing: bool,
}

impl StatusFile {
    pub(super) fn new(pod_dir: PathBuf) -> Self {
        Self { pod_dir, kept: None, writing: JoinSet::new(), is_failing: false }
    }

    /// A file that cannot be used counts as none.
    pub(super) async fn load(&mut self) -> Option<Arc<PodStatus>> {
        let path = self.pod_dir.join(NAME);
        let to_read = path.clone();
        match files::blocking(move || read(&to_read)).await {
            Ok(status) => self.kept = Some(Arc::new(status)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("ignoring a static pod's last status {path:?}: {error}"),
        }
        self.kept.clone()
    }

    /// Begins to write `status`, or to remove the file. Call it again after [`Self::written`].
    pub(super) fn keep(&mut self, status: Option<&Arc<PodStatus>>) {
        if !self.writing.is_empty() || self.kept.as_ref() == status {
            return;
        }
        self.kept = status.cloned();
        let status = self.kept.clone();
        let writing = podwright_volumes::in_turn(self.pod_dir.clone(), move |pod_dir| {
            let path = pod_dir.join(NAME);
            let remove = || fs::remove_file(&path).map_err(file::at(&path));
            let outcome = status.map_or_else(remove, |it| write(pod_dir, &it));
            files::unless_missing(outcome)
        });
        self.writing.spawn(async { writing.await.map_err(io::Error::other)? });
    }

    /// Waits for a write to end. One that failed is made up for at the next change.
    pub(super) async fn written(file: Option<&mut Self>) -> Option<()> {
        let file = file?;
        let outcome =
            file.writing.join_next().await?.unwrap_or_else(|it| Err(io::Error::other(it)));
        if let Err(error) = &outcome
            && !file.is_failing
        {
            tracing::warn!("cannot keep a static pod's status: {error}");
        }
        file.is_failing = outcome.is_err();
        Some(())
    }
}

fn read(path: &Path) -> io::Result<PodStatus> {
    let decode = |saved: &mut Value| serde_json::from_value(saved["status"].take()).ok();
    files::read_versioned(path, VERSION, MAX_SIZE, decode)
}

/// Never creates the folder, so a late write cannot bring a removed one back.
pub(crate) fn write(pod_dir: &Path, status: &PodStatus) -> io::Result<()> {
    let content = json!({"version": VERSION, "status": status}).to_string();
    file::replace(&pod_dir.join(NAME), content.as_bytes(), 0o600)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_first_release_wrote_loses_nothing() {
        let (folder, saved) = (tempfile::tempdir().unwrap(), include_str!("status-v1.json"));
        let path = folder.path().join("podwright-status.json");
        fs::write(&path, saved).unwrap();
        write(folder.path(), &read(&folder.path().join(NAME)).unwrap()).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), saved);
    }
}
