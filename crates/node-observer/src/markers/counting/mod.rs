//! Shows in each marker's status how many pods match and pass.
//!
//! No node reports a share, which would cost a write for each and outlive a node that dies. One
//! node counts the pods themselves, by the record that their own nodes keep on them.

mod election;
mod tally;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::Method;
use podwright_core::{backoff::Backoff, pod::text};
use resource_watch::Accessor;
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use self::{election::Election, tally::Tally};
use super::{
    Markers,
    api::{self, Failure},
    marker::Marker,
    spec::Status,
};
use crate::Context;

/// Every node watches the markers, so the API server sends each write on to all of them.
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
const BETWEEN_ROUNDS: Backoff = Backoff::from_secs(4, 120);
/// Each takes a watch.
const MAX_MARKERS: usize = 500;

/// Asks nothing of the API server while there is no marker to count for.
pub(super) async fn run(context: &Context, markers: &Markers) {
    let mut changed = changes(&markers.0);
    let mut until = async |is_needed: bool| {
        while countable(markers).is_empty() == is_needed && changed.changed().await.is_ok() {}
    };
    let for_terms = changes(&markers.0);
    loop {
        until(true).await;
        let election = Election::new(context.client.clone(), context.node.clone());
        tokio::select! {
            () = until(false) => {}
            () = election.leases.run() => {}
            () = election.lead(|| count(&context.client, markers, for_terms.clone())) => {}
        }
    }
}

fn changes<'a, T: Send + Sync + 'static>(
    accessors: impl IntoIterator<Item = &'a Accessor<T>>,
) -> watch::Receiver<()> {
    let (change, changed) = watch::channel(());
    for accessor in accessors {
        let change = change.clone();
        accessor.on_event(move |_| change.send_replace(()));
    }
    changed
}

fn countable(markers: &Markers) -> Vec<Arc<Marker>> {
    let mut all = markers.list(None).unwrap_or_default();
    all.retain(|marker| marker.probes.is_some() || marker.problem.is_some());
    all
}

struct Counted {
    /// `None` if the marker is invalid, or one too many.
    tally: Option<Tally>,
    written: Option<Status>,
}

async fn count(client: &kube::Client, markers: &Markers, mut changed: watch::Receiver<()>) {
    let (recounted, mut failures) = (Arc::new(Notify::new()), 0_u32);
    let mut counted = BTreeMap::new();
    loop {
        changed.mark_unchanged();
        let present = countable(markers);
        let mut before = std::mem::take(&mut counted);
        // A marker has a new tally for each version of its spec.
        let key = |it: &Marker| (text(&it.reference.uid).to_owned(), it.generation);
        counted.extend(present.iter().filter_map(|marker| before.remove_entry(&key(marker))));
        drop(before);
        let mut watches = counted.values().filter(|it: &&Counted| it.tally.is_some()).count();
        let mut has_failed = false;
        for marker in &present {
            let Counted { tally, written } =
                counted.entry(key(marker)).or_insert(Counted { tally: None, written: None });
            if let Some(selector) =
                marker.selector().filter(|_| tally.is_none() && watches < MAX_MARKERS)
            {
                *tally = Some(Tally::start(client, marker.clone(), selector, recounted.clone()));
                watches += 1;
            }
            let counts = match tally.as_ref().map(Tally::counts) {
                Some(None) => continue,
                counts => counts.flatten(),
            };
            let status = Status {
                observed_generation: Some(marker.generation),
                matched_pods: counts.map(|it| it.matched),
                passing_pods: counts.map(|it| it.passing),
            };
            // Kruise's own CRD drops `passingPods`.
            let pruned = Status { passing_pods: None, ..status };
            if marker.status == status || (marker.status == pruned && *written == Some(status)) {
                continue;
            }
            match write(client, marker, status).await {
                Ok(()) | Err(Failure::Gone) => *written = Some(status),
                Err(failure) => {
                    tracing::warn!("cannot write the status of marker {}: {failure}", marker.name);
                    has_failed = true;
                }
            }
            sleep(BETWEEN_WRITES).await;
        }
        failures = if has_failed { failures.saturating_add(1) } else { 0 };
        sleep(BETWEEN_ROUNDS.after(failures + 1)).await;
        if !has_failed {
            tokio::select! {
                () = recounted.notified() => {}
                Ok(()) = changed.changed() => {}
            }
        }
    }
}

/// It states the whole status, so what a former leader writes late is put right in the next round.
async fn write(client: &kube::Client, marker: &Marker, status: Status) -> Result<(), Failure> {
    let it = &marker.reference;
    let (version, namespace, name) = (text(&it.api_version), text(&it.namespace), text(&it.name));
    let path = format!("/apis/{version}/namespaces/{namespace}/podprobemarkers/{name}/status");
    let patch = json!({"metadata": {"uid": it.uid}, "status": status});
    api::write(client, Method::PATCH, &path, "application/merge-patch+json", &patch).await.map(drop)
}
