//! Keeps a disrupted pod from being started again by an agent that follows a `kill -9`, when the
//! pod's status has not reached the API server.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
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

pub(super) const NAME: &str = "podwright-verdict.json";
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
    let path = pod_dir.join(NAME);
    if let Err(error) = files::blocking(move || files::remove_file(&path)).await {
        tracing::warn!("a pod that runs again may be stopped by the next agent: {error}");
    }
    None
}

async fn load(pod_dir: &Path) -> Option<Disruption> {
    let path = pod_dir.join(NAME);
    let read = files::blocking(move || {
        let mut bytes = Vec::new();
        File::open(&path)?.take(MAX_SIZE).read_to_end(&mut bytes)?;
        decode(&serde_json::from_slice(&bytes).unwrap_or_default())
            .map_err(|why| io::Error::other(format!("{why}; {}", file::set_aside(&path))))
    });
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

fn decode(saved: &Value) -> io::Result<Disruption> {
    match (saved["version"].as_u64(), saved["reason"].as_str(), saved["message"].as_str()) {
        (Some(VERSION), Some(reason), Some(message)) => Ok(Disruption {
            why: Reason::new(reason, message),
            target_message: saved["disruption"].as_str().map(String::from),
            grace: saved["graceSeconds"].as_u64().map(Duration::from_secs),
        }),
        (Some(found), ..) if found != VERSION => Err(io::Error::other(format!(
            "it has format version {found}, and this release reads version {VERSION}"
        ))),
        _ => Err(io::Error::other("it is damaged")),
    }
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
