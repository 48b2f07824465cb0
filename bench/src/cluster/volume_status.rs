//! A watch on the Node, which notes when each change to its volumes arrived.

use std::{collections::HashMap, pin::pin, time::Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::{sync::watch, time::timeout};

use super::{PATIENCE, api::Api};

/// When a volume last entered or left each list of the Node's status.
#[derive(Default)]
pub(super) struct Seen {
    pub(super) attached: Listing,
    pub(super) in_use: Listing,
}

#[derive(Default)]
pub(super) struct Listing {
    pub(super) since: Option<Instant>,
    pub(super) until: Option<Instant>,
}

impl Listing {
    fn note(&mut self, is_listed: bool, now: Instant) {
        if is_listed {
            self.since.get_or_insert(now);
        } else if self.since.take().is_some() {
            self.until = Some(now);
        }
    }
}

/// By volume handle.
pub(super) struct VolumeStatus(watch::Receiver<HashMap<String, Seen>>);

impl VolumeStatus {
    pub(super) fn watch(api: &Api) -> Self {
        let (sender, receiver) = watch::channel(HashMap::new());
        let nodes = watcher(kube::Api::<Node>::all(api.client()), Default::default());
        tokio::spawn(async move {
            let nodes = nodes.default_backoff().applied_objects().take_until(sender.closed());
            let mut nodes = pin!(nodes);
            while let Some(node) = nodes.next().await {
                if let Ok(node) = node {
                    sender.send_modify(|volumes| note(volumes, node, Instant::now()));
                }
            }
        });
        Self(receiver)
    }

    /// Waits until `moment` has come. `what` is the state that it looks for.
    pub(super) async fn wait(
        &self,
        handle: &str,
        what: &str,
        moment: fn(&Seen) -> Option<Instant>,
    ) -> Result<Instant> {
        let (mut receiver, find) = (self.0.clone(), |all: &HashMap<_, _>| moment(all.get(handle)?));
        let arrival = timeout(PATIENCE, receiver.wait_for(|all| find(all).is_some())).await;
        let found = arrival.ok().and_then(|all| find(&*all.ok()?));
        found.with_context(|| format!("volume {handle} was not {what} within {PATIENCE:?}"))
    }
}

fn note(volumes: &mut HashMap<String, Seen>, node: Node, now: Instant) {
    let status = node.status.unwrap_or_default();
    let handle = |name: String| name.rsplit('^').next().unwrap_or_default().to_owned();
    let attached = status.volumes_attached.into_iter().flatten();
    let attached: Vec<_> = attached.map(|volume| handle(volume.name)).collect();
    let in_use: Vec<_> = status.volumes_in_use.into_iter().flatten().map(handle).collect();
    for handle in attached.iter().chain(&in_use) {
        volumes.entry(handle.clone()).or_default();
    }
    for (handle, seen) in volumes {
        seen.attached.note(attached.contains(handle), now);
        seen.in_use.note(in_use.contains(handle), now);
    }
}
