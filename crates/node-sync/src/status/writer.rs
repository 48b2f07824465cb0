//! The writes for one pod.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podwright_core::pod::PodExt;
use tokio::{sync::watch, time::Instant};
use tracing::warn;

use super::{Shared, Unwritten, Wanted, lock, patch::StatusPatch};
use crate::{
    api::{self, ApiError},
    path,
    retry::{REMINDER_PERIOD, Retries},
};

/// A source that is still behind our write after this long may be right: etcd can be restored.
const LONGEST_ECHO: Duration = Duration::from_secs(30);

/// What our own writes tell of the status on the server.
enum Written {
    Nothing,
    /// The last write failed, and may have taken effect all the same.
    Unsure,
    Status {
        status: Arc<PodStatus>,
        version: Option<u64>,
        at: Instant,
    },
}

impl Written {
    /// The source lags behind our writes, so the newer of the two says what the server holds.
    fn needs(&self, patch: &StatusPatch, pod: &Pod) -> bool {
        let changes_source = || patch.changes(pod.status.as_ref());
        match self {
            Self::Nothing => changes_source(),
            Self::Unsure => true,
            Self::Status { status, version, at } => {
                let changes_ours = || patch.changes(Some(status));
                let seen = pod.metadata.resource_version.as_ref().and_then(|v| v.parse().ok());
                match seen.zip(*version) {
                    Some::<(u64, u64)>((seen, ours)) if seen > ours => changes_source(),
                    Some((seen, ours)) if seen == ours || at.elapsed() < LONGEST_ECHO => {
                        changes_ours()
                    }
                    _ => changes_ours() || changes_source(),
                }
            }
        }
    }
}

/// Keeps the server at the newest of `changes`, until the pod is gone.
pub(super) async fn run(shared: Arc<Shared>, mut changes: watch::Receiver<Unwritten>) {
    let mut written = Written::Nothing;
    let mut retries = Retries::default();
    let mut refusal_logged: Option<Instant> = None;
    loop {
        let Ok(slot) = shared.slots.acquire().await else { return };
        let Some(wanted) = lock(&changes.borrow_and_update()).clone() else { return };
        let deleted = wanted.deleted;
        // Boxed, so that an idle pod does not keep room for a request.
        let outcome = Box::pin(api::in_turn(slot, write(&shared, wanted, &mut written))).await.0;
        match outcome {
            Ok(()) if deleted => return,
            Ok(()) => {
                retries = Retries::default();
                forget_unless_newer(&changes.borrow());
                if changes.changed().await.is_err() {
                    return;
                }
            }
            Err(error) if is_gone(&error) => return,
            // A webhook or a policy may relent. The shared log would forget this at the next write
            // of any other pod.
            Err(error) if error.is_invalid() && !deleted => {
                if refusal_logged.is_none_or(|at| at.elapsed() >= REMINDER_PERIOD) {
                    refusal_logged = Some(Instant::now());
                    if let Some(wanted) = &*lock(&changes.borrow()) {
                        log_refusal(&wanted.pod, &error);
                    }
                }
                tokio::select! {
                    () = retries.pause() => {}
                    Ok(()) = changes.changed() => {}
                }
            }
            Err(error) => {
                shared.log.failed(&error);
                retries.pause().await;
            }
        }
    }
}

fn forget_unless_newer(unwritten: &watch::Ref<'_, Unwritten>) {
    if !unwritten.has_changed() {
        *lock(unwritten) = None;
    }
}

async fn write(shared: &Shared, wanted: Wanted, written: &mut Written) -> Result<(), ApiError> {
    let Wanted { pod, status, deleted } = wanted;
    let (path, uid) = (path::object::<Pod>(Some(pod.namespace()), pod.name()), pod.uid());

    if let Some(status) = status
        && let patch = StatusPatch::new(&status, pod.status.as_ref())
        && written.needs(&patch, &pod)
    {
        *written = Written::Unsure;
        let call = shared.api.patch(&format!("{path}/status"), &patch.into_body(uid));
        match call.await {
            Ok(reply) => {
                let version = api::version_in(&reply);
                *written = Written::Status { status, version, at: Instant::now() };
                shared.log.succeeded();
            }
            // It must not keep the pod from being deleted.
            Err(error) if deleted && error.is_invalid() && !is_gone(&error) => {
                log_refusal(&pod, &error);
            }
            Err(error) => return Err(error),
        }
        shared.note_write();
    }
    if deleted {
        shared.api.delete(&path, uid).await?;
        shared.note_write();
    }
    Ok(())
}

fn log_refusal(pod: &Pod, error: &ApiError) {
    let (namespace, name) = (pod.namespace(), pod.name());
    warn!("the API server refused the status of pod {namespace}/{name}: {error}");
}

/// Whether no pod has the name any longer, or another one has.
fn is_gone(error: &ApiError) -> bool {
    error.is_not_found()
        || (error.is_conflict() && error.message.contains("UID"))
        || (error.is_invalid() && error.message.contains("metadata.uid"))
}
