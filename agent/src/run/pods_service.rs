//! Serves the node's pods with its own statuses, which are ahead of the API server's.

use std::{
    convert::Infallible,
    path::Path,
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use pod_manager::{PodChanges, PodSnapshot, Pods};
use pod_source::{Feed, Handle, PodSource, Source};
use podwright_core::pod::PodExt;
use tracing::warn;

use crate::pods_service::{self, or_never};

/// Where a kubelet has it, in its root folder.
const API_SOCKET: &str = "pods-api/pods-api.sock";

/// Opens the sockets, and returns the future that serves. The pods API needs `root_dir`.
pub(super) async fn serve(
    pods: Pods,
    root_dir: Option<&Path>,
) -> Result<impl Future<Output = Infallible> + use<>> {
    // It holds a copy of every pod, so it waits for someone to ask.
    let source = Arc::new(LazyLock::new(move || mirror(pods)));
    let api = pods_service::api(root_dir.map(|it| it.join(API_SOCKET)), move || (**source).clone());
    let api = api.await.inspect_err(|error| warn!("the pods API is not served: {error:#}"));
    Ok(or_never(api.ok()))
}

fn mirror(pods: Pods) -> Handle {
    let (source, feed) = PodSource::builder().by_hand(Source::Api);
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
