//! Gives each pod with `hostUsers: false` a range of the node's IDs that no other pod has.
//!
//! The files in the pods' folders are the only record, so nothing is read at the start and nothing
//! can be forgotten. Where a file is lost, the pod's sandbox still tells its range.

mod file;
mod pool;

use std::{io, sync::Arc};

use podwright_core::{names::is_file_name, pod::PodExt};
use podwright_host::subordinate_ids;
use tokio::sync::OwnedMutexGuard;

use self::{file::Stored, pool::Pool};
use crate::{
    context::{NodeContext, PodContext},
    files,
    runtime::{Feature, IdRange, Observed, Refusal, Runtime, RuntimeError, SandboxSpec},
};

/// The account whose subordinate IDs are for pods.
const ACCOUNT: &str = "kubelet";

/// Blocking work holds a clone, since it goes on when its pod stops waiting for it.
type Turn = Arc<OwnedMutexGuard<bool>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot keep the range of a user namespace: {0}")]
    File(#[from] io::Error),
    #[error("cannot tell which ranges the pods' user namespaces have: {0}")]
    Runtime(#[from] RuntimeError),
    #[error("cannot use the subordinate IDs of the account {ACCOUNT}: {0}")]
    Account(#[from] subordinate_ids::Error),
    #[error("could not find an empty slot to allocate a user namespace: {0} are all in use")]
    Exhausted(Pool),
}

/// The pod's range, if it asks for one. It is on disk by the time that it is returned.
pub(crate) async fn range(context: &PodContext) -> Result<Option<IdRange>, Error> {
    let (snapshot, node) = (context.snapshot(), &context.node);
    if snapshot.pod.spec().host_users != Some(false) {
        return Ok(None);
    }
    let (uid, running) = (snapshot.pod.uid(), in_use(&snapshot.observed));
    let pod_dir = node.config.pod_dir(uid);
    if let Stored::Range(range) = files::blocking(move || Ok(file::read(&pod_dir))).await?
        && running.is_none_or(|running| running == range)
    {
        return Ok(Some(range));
    }
    let range = match running {
        Some(range) => keep(node, &Arc::new(take_turn(node).await), uid, range).await?,
        // Boxed, so that the start of any other pod is no larger for it.
        None => Box::pin(allocate(node, uid)).await?,
    };
    Ok(Some(range))
}

/// Frees the range of a pod whose sandboxes have stopped.
pub(crate) async fn release(context: &PodContext) -> io::Result<()> {
    let pod = context.pod();
    if pod.spec().host_users != Some(false) {
        return Ok(());
    }
    let (turn, pod_dir) = (take_turn(&context.node).await, context.node.config.pod_dir(pod.uid()));
    files::blocking(move || file::remove(&pod_dir).inspect(|()| drop(turn))).await
}

/// Only the sandbox's spec tells the handler, which may lack what another has.
pub(crate) fn refusal(runtime: &dyn Runtime, sandbox: &SandboxSpec) -> Option<Refusal> {
    let (feature, handler) = (Feature::UserNamespaces, &sandbox.handler);
    (sandbox.user_namespace.is_some() && !runtime.supports(feature, Some(handler))).then(|| {
        Refusal::new("spec.hostUsers", format!("{} under the handler {handler:?}", feature.lack()))
    })
}

async fn take_turn(node: &NodeContext) -> OwnedMutexGuard<bool> {
    Arc::clone(&node.user_namespace_turn).lock_owned().await
}

async fn allocate(node: &NodeContext, uid: &str) -> Result<IdRange, Error> {
    let pool = Pool::new(subordinate_ids::of_account(ACCOUNT).await?, node.config.ids_per_pod);
    let turn = Arc::new(take_turn(node).await);
    let pods_dir = node.config.pods_dir();
    let mut stored = files::blocking(move || file::read_all(&pods_dir)).await?;

    let has_compared = **turn;
    if !has_compared || stored.values().any(|it| *it == Stored::Damaged) {
        for pod in node.runtime.inventory().await? {
            let is_in_doubt =
                stored.get(&pod.uid).map_or(!has_compared, |it| *it == Stored::Damaged);
            if !is_in_doubt || pod.live.is_empty() || !is_file_name(&pod.uid) {
                continue;
            }
            if let Some(range) =
                in_use(&node.runtime.observe(&pod.uid, &Observed::default()).await?)
            {
                tracing::warn!(
                    uid = pod.uid,
                    "restoring the lost record of a pod's user namespace"
                );
                stored.insert(
                    pod.uid.clone(),
                    Stored::Range(keep(node, &turn, &pod.uid, range).await?),
                );
            }
        }
    }

    let range = stored.get(uid).and_then(Stored::range).or_else(|| {
        pool.free_range(uid, &Vec::from_iter(stored.values().filter_map(Stored::range)))
    });
    let range = keep(node, &turn, uid, range.ok_or(Error::Exhausted(pool))?).await?;
    if let Some(mut has_compared) = Arc::into_inner(turn) {
        *has_compared = true;
    }
    Ok(range)
}

async fn keep(node: &NodeContext, turn: &Turn, uid: &str, range: IdRange) -> io::Result<IdRange> {
    let (turn, pod_dir) = (Arc::clone(turn), node.config.pod_dir(uid));
    files::blocking(move || file::write(&pod_dir, range).inspect(|()| drop(turn))).await?;
    Ok(range)
}

fn in_use(observed: &Observed) -> Option<IdRange> {
    observed.newest_sandbox()?.user_namespace
}
