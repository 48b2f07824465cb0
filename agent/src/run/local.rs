//! Serves `podwright pods` and `podwright logs`.

use std::{convert::Infallible, path::Path, sync::Arc};

use anyhow::{Context, Result};
use node_api::LocalServer;
use pod_manager::{Pods, runtime::Runtime};
use pod_source::{Handle, ManifestProblem};
use serde_json::{Value, json};

use crate::socket;

/// Opens the socket, and returns the future that serves.
pub(super) fn serve(
    root_dir: &Path,
    pods: Pods,
    runtime: Arc<dyn Runtime>,
    source: Handle,
) -> Result<impl Future<Output = Infallible> + use<>> {
    let listener = socket::listen(root_dir).with_context(|| {
        format!(
            "cannot open the agent's socket in {}",
            podwright_config::private_dir(root_dir).display()
        )
    })?;
    let problems = move || source.health().manifests.iter().map(describe).collect();
    Ok(LocalServer::new(pods, runtime).with_manifest_problems(problems).serve(listener))
}

fn describe(problem: &ManifestProblem) -> Value {
    json!({
        "path": problem.path.to_string_lossy(),
        "line": problem.line,
        "field": problem.field,
        "message": problem.message,
        "rejected": problem.is_rejection,
        "summary": problem.to_string(),
    })
}
