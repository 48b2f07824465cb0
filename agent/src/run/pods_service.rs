//! Serves the node's pods with its own statuses, which are ahead of the API server's.

use std::{convert::Infallible, future::pending, path::Path, sync::LazyLock};

use anyhow::Result;
use node_observer::PodsSocket;
use pod_manager::{PodChanges, PodSnapshot, Pods};
use pod_source::{Enricher, Feed, Handle, HostPaths, PodSource, Source};
use podwright_config::PodsSocketFlags;
use podwright_core::pod::PodExt;
use tracing::warn;

use crate::pods_service::{self, RETAINED_PODS, RETENTION};

/// Where a kubelet has it, in its root folder.
const API_SOCKET: &str = "pods-api/pods-api.sock";

/// Opens the sockets, and returns the future that serves. The pods API needs `root_dir`.
pub(super) async fn serve(
    pods: Pods,
    flags: &PodsSocketFlags,
    root_dir: Option<&Path>,
    enricher: Option<Enricher>,
) -> Result<impl Future<Output = Infallible> + use<>> {
    let retained = if flags.path.is_some() { RETAINED_PODS } else { 0 };
    // It holds a copy of every pod, so it waits until someone needs it.
    let source = LazyLock::new(move || mirror(pods, retained));
    let server = || PodsSocket::new(source.clone(), HostPaths::default(), enricher);
    let socket = pods_service::socket(flags, server).await?;
    let api = pods_service::api(root_dir.map(|it| it.join(API_SOCKET)), move || source.clone());
    let api = api.await.unwrap_or_else(|error| {
        warn!("the pods API is not served: {error:#}");
        Box::pin(pending())
    });
    Ok(async {
        tokio::select! {
            never = socket => never,
            never = api => never,
        }
    })
}

fn mirror(pods: Pods, retained: usize) -> Handle {
    let source = PodSource::builder().retain_removed(retained, RETENTION);
    let (source, feed) = source.by_hand(Source::Api);
    let handle = source.handle();
    tokio::spawn(source.run());
    tokio::spawn(follow(pods, feed));
    handle
}

async fn follow(pods: Pods, feed: Feed) -> Infallible {
    pods.synced().await;
    let mut watch = pods.watch();
    feed.replace(watch.next().await.changed.iter().map(PodSnapshot::pod_with_status));
    loop {
        let PodChanges { removed, changed, .. } = watch.next().await;
        removed.iter().for_each(|it| feed.delete(it.pod.uid()));
        changed.iter().for_each(|it| feed.apply(it.pod_with_status()));
    }
}

#[cfg(test)]
mod tests {
    use tokio::{runtime, task::yield_now};

    use super::*;

    /// Opens the default sockets, lets them serve for a moment, and counts the tasks.
    async fn tasks_in(root_dir: &Path) -> usize {
        let flags = PodsSocketFlags::default();
        let serving = serve(Pods::default(), &flags, Some(root_dir), None).await.unwrap();
        tokio::select! {
            biased;
            never = serving => match never {},
            () = yield_now() => {}
        }
        runtime::Handle::current().metrics().num_alive_tasks()
    }

    #[tokio::test]
    async fn nothing_follows_the_pods_without_a_client() {
        let scratch = tempfile::tempdir().unwrap();
        let root_dir = scratch.path().join("long".repeat(40));
        assert_eq!(tasks_in(&root_dir).await, 0);
        assert!(root_dir.join(API_SOCKET).exists());
    }

    #[tokio::test]
    async fn the_agent_goes_on_if_the_apis_socket_cannot_be_made() {
        let root_dir = tempfile::tempdir().unwrap();
        std::fs::write(root_dir.path().join("pods-api"), "no folder").unwrap();
        assert_eq!(tasks_in(root_dir.path()).await, 0);
    }
}
