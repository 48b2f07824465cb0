//! Keeps a disrupted pod from being started again by an agent that follows a `kill -9`, when the
//! pod's status has not reached the API server.

use std::{
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use podwright_core::file;
use serde_json::{Value, json};

use crate::{
    context::PodContext,
    files,
    plan::{Disruption, Reason},
    runtime::Observed,
};

const NAME: &str = "podwright-verdict.json";
const VERSION: u64 = 1;
const MAX_SIZE: u64 = 1 << 20;
/// A node that is short of memory or disk must not wait long for either.
const WRITE_PATIENCE: Duration = Duration::from_secs(1);

/// If this fails, as on a full disk, the pod's status is the only record.
pub(super) async fn save(pod_dir: &Path, disruption: &Disruption) {
    let (path, text) = (pod_dir.join(NAME), encode(disruption).to_string());
    let write = files::blocking(move || file::replace(&path, text.as_bytes(), 0o600));
    if let Ok(Err(error)) = tokio::time::timeout(WRITE_PATIENCE, write).await
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!("cannot record why the pod is stopped: {error}");
    }
}

/// The disruption that still holds for an adopted pod. An offline node has nobody to replace the pods
/// that its shutdown has stopped, so it runs them again.
pub(super) async fn recall(
    pod_dir: &Path,
    context: &PodContext,
    observed: &Observed,
) -> Option<Disruption> {
    let (disruption, node) = (load(pod_dir).await?, &context.node);
    let is_back = node.cluster.is_offline() && !*node.state.shutting_down.borrow();
    if !(is_back && disruption.ends_with_boot(&context.pod(), observed)) {
        return Some(disruption);
    }
    if let Err(error) = remove(pod_dir).await {
        tracing::warn!("a pod that runs again may be stopped by the next agent: {error}");
    }
    None
}

pub(super) async fn remove(pod_dir: &Path) -> io::Result<()> {
    let path = pod_dir.join(NAME);
    files::blocking(move || files::remove_file(&path)).await
}

async fn load(pod_dir: &Path) -> Option<Disruption> {
    let path = pod_dir.join(NAME);
    let read = files::blocking(move || read(&path));
    let warn = |error: &io::Error| {
        if error.kind() != ErrorKind::NotFound {
            tracing::warn!("ignoring {NAME} in {pod_dir:?}: {error}");
        }
    };
    read.await.inspect_err(warn).ok()
}

fn encode(Disruption { why, target_message, grace }: &Disruption) -> Value {
    json!({
        "version": VERSION,
        "reason": why.reason,
        "message": why.message,
        "disruption": target_message,
        "graceSeconds": grace.map(|grace| grace.as_secs()),
    })
}

fn read(path: &Path) -> io::Result<Disruption> {
    files::read_versioned(path, VERSION, MAX_SIZE, |saved| {
        Some(Disruption {
            why: Reason::new(saved["reason"].as_str()?, saved["message"].as_str()?),
            target_message: saved["disruption"].as_str().map(String::from),
            grace: saved["graceSeconds"].as_u64().map(Duration::from_secs),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_the_first_release_wrote_loses_nothing() {
        let (folder, saved) = (tempfile::tempdir().unwrap(), include_str!("verdict-v1.json"));
        std::fs::write(folder.path().join("podwright-verdict.json"), saved).unwrap();
        assert_eq!(encode(&load(folder.path()).await.unwrap()).to_string(), saved);
    }

    #[test]
    fn version_1_is_read_and_a_newer_one_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let decode = |saved: &Value| {
            std::fs::write(folder.path().join(NAME), saved.to_string()).unwrap();
            read(&folder.path().join(NAME))
        };
        let mut saved = json!({
            "version": 1, "reason": "Evicted", "message": "low", "disruption": "low", "graceSeconds": 5,
        });
        let disruption = Disruption::pressure("low".into(), Some(Duration::from_secs(5)));
        assert_eq!((&encode(&disruption), decode(&saved).unwrap()), (&saved, disruption));
        saved["version"] = 2.into();
        assert!(decode(&saved).unwrap_err().to_string().contains("format version 2"));
        assert!(decode(&Value::Null).is_err());
    }
}
