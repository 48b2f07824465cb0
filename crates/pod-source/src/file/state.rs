//! The last good pods of each file, on disk.

use std::{
    fs::{self, DirBuilder},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::file;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{ConfigError, Source, decode};

const VERSION: u64 = 1;

#[derive(Clone, PartialEq)]
pub(super) struct SavedPod {
    pub(super) file: PathBuf,
    pub(super) pod: Arc<Pod>,
    /// False if another file's pod has the name.
    pub(super) is_running: bool,
    /// The UID that it goes by, if that is not its own.
    pub(super) alias: Option<String>,
}

/// All that every version of the format has.
#[derive(Deserialize)]
struct Header {
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Format<P> {
    version: u64,
    node: String,
    pods: Vec<Item<P>>,
}

#[derive(Serialize, Deserialize)]
struct Item<P> {
    file: String,
    running: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    alias: Option<String>,
    pod: P,
}

pub(super) struct Store {
    path: PathBuf,
    node: String,
    is_read_only: bool,
    written: Option<Vec<SavedPod>>,
    is_failing: bool,
}

impl Store {
    pub(super) fn new(folder: &Path, node: &str, source: Source, is_read_only: bool) -> Self {
        let name = if source == Source::File { "manifests.json" } else { "manifest-url.json" };
        let path = folder.join(name);
        Self { path, node: node.into(), is_read_only, written: None, is_failing: false }
    }

    pub(super) fn saved_at(&self) -> Option<SystemTime> {
        fs::metadata(&self.path).and_then(|metadata| metadata.modified()).ok()
    }

    /// A damaged record must not keep a node's control plane down, so it counts as none.
    pub(super) fn load(&self) -> Result<Vec<SavedPod>, ConfigError> {
        let json = fs::read_to_string(&self.path);
        let header = json.as_ref().ok().and_then(|json| serde_json::from_str(json).ok());
        if let Some(Header { version: found }) = header
            && found > VERSION
        {
            return Err(ConfigError::NewerState { path: self.path.clone(), found, known: VERSION });
        }
        // serde's own message may quote a password.
        let pods = json.and_then(|json| self.decode(&json).or(Err(ErrorKind::InvalidData.into())));
        Ok(pods.unwrap_or_else(|error| {
            let why = match error.kind() {
                ErrorKind::NotFound => return Vec::new(),
                ErrorKind::InvalidData if self.is_read_only => "the file is damaged".into(),
                ErrorKind::InvalidData => {
                    format!("the file is damaged; {}", file::set_aside(&self.path))
                }
                _ => error.to_string(),
            };
            tracing::warn!("starting without the last good manifests {:?}: {why}", self.path);
            Vec::new()
        }))
    }

    fn decode(&self, json: &str) -> serde_json::Result<Vec<SavedPod>> {
        let saved: Format<&RawValue> = serde_json::from_str(json)?;
        let restore = |item: Item<&RawValue>| {
            let mut pod = decode::pod(item.pod.get(), &mut drop)?;
            decode::shrink(&mut pod);
            let Item { file, running: is_running, alias, .. } = item;
            Ok(SavedPod { file: file.into(), pod: Arc::new(pod), is_running, alias })
        };
        saved.pods.into_iter().filter(|_| saved.node == self.node).map(restore).collect()
    }

    /// Writes only what has changed. A failure is logged, and the next call tries again.
    pub(super) fn save(&mut self, pods: &[SavedPod]) {
        if self.is_read_only || self.written.as_deref() == Some(pods) {
            return;
        }
        let outcome = self.write(pods);
        if let Err(error) = &outcome
            && !self.is_failing
        {
            tracing::warn!("cannot keep the last good manifests: {error}");
        }
        self.is_failing = outcome.is_err();
        self.written = outcome.ok().map(|()| pods.to_vec());
    }

    fn write(&self, pods: &[SavedPod]) -> io::Result<()> {
        let items = pods.iter().map(|saved| Item {
            file: saved.file.to_string_lossy().into_owned(),
            running: saved.is_running,
            alias: saved.alias.clone(),
            pod: &*saved.pod,
        });
        let format = Format { version: VERSION, node: self.node.clone(), pods: items.collect() };
        let folder = self.path.parent().unwrap_or(&self.path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(file::at(folder))?;
        file::replace(&self.path, &serde_json::to_vec(&format)?, 0o600)
    }
}
