//! The count of one marker's pods, in the whole cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::core::{ApiResource, Selector};
use podwright_core::pod::text;
use resource_watch::{Event, Query, Watch};
use serde::Deserialize;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

use crate::markers::{
    managed,
    marker::Marker,
    spec::{Pairs, State},
};

const ACTIVE: &str = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!=";

/// Of one pod, or of many.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub(super) matched: i64,
    pub(super) passing: i64,
}

/// Watches until it is dropped.
pub(super) struct Tally {
    counts: watch::Receiver<Option<Counts>>,
    task: JoinHandle<()>,
}

impl Tally {
    pub(super) fn start(
        client: &kube::Client,
        marker: Arc<Marker>,
        selector: &Selector,
        changed: Arc<Notify>,
    ) -> Self {
        let query = Query::all().namespace(text(&marker.reference.namespace));
        let query = query.labels(&selector.to_string()).fields(ACTIVE);
        let (resource, decode) =
            (ApiResource::erase::<Pod>(&()), move |json: &str| count(&marker, json));
        let mut pods = Watch::with_decoder(client.clone(), &resource, query, decode);
        let (publish, counts) = watch::channel(None);
        let task = tokio::spawn(async move {
            let mut sum = Counts::default();
            loop {
                let event = pods.next().await;
                let mut add = |sign: i64, pod: &Counts| {
                    sum.matched += sign * pod.matched;
                    sum.passing += sign * pod.passing;
                };
                match event {
                    Event::Synced { objects, .. } => objects.iter().for_each(|pod| add(1, pod)),
                    Event::Added(pod) => add(1, &pod),
                    Event::Removed { last, .. } => add(-1, &last),
                    Event::Updated { old, new, .. } => {
                        add(-1, &old);
                        add(1, &new);
                    }
                    _ => continue,
                }
                publish.send_replace(Some(sum));
                changed.notify_one();
            }
        });
        Self { counts, task }
    }

    /// `None` until the pods are listed.
    pub(super) fn counts(&self) -> Option<Counts> {
        *self.counts.borrow()
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A pod matches while it is probed, and passes if its record says that every probe does.
fn count(marker: &Marker, json: &str) -> serde_json::Result<Counts> {
    #[derive(Deserialize)]
    struct Pod {
        metadata: Metadata,
        #[serde(default)]
        status: Status,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Metadata {
        uid: String,
        annotations: Pairs,
        deletion_timestamp: Option<String>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        conditions: Vec<serde_json::Value>,
    }
    let Pod { metadata, status } = serde_json::from_str(json)?;
    let matches = metadata.deletion_timestamp.is_none()
        && status.conditions.iter().any(|it| it["type"] == "Initialized" && it["status"] == "True");
    let recorded = managed::read(&metadata.uid, &metadata.annotations).unwrap_or_default();
    let passes = marker.probes.iter().flatten().all(|probe| {
        let entry = recorded.iter().find(|it| it.marker == marker.name && it.probe == probe.name);
        entry.is_some_and(|entry| entry.state == State::Succeeded)
    });
    Ok(Counts { matched: matches.into(), passing: (matches && passes).into() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_passes_if_all_probes_of_this_marker_do() {
        let probe =
            |name| json!({"name": name, "containerName": "c", "probe": {"grpc": {"port": 1}}});
        let spec =
            json!({"selector": {"matchLabels": {"a": "b"}}, "probes": [probe("a"), probe("b")]});
        let marker = Marker::new(&json!({"metadata": {"name": "m"}, "spec": spec}));
        let entry = |marker, probe, state| json!({"marker": marker, "probe": probe, "state": state, "marks": {}});
        let pod = |second| {
            let record = json!({"version": 1, "pod": "p", "entries": [entry("m", "a", "Succeeded"), second]});
            json!({
                "metadata": {"uid": "p", "annotations": {managed::ANNOTATION: record.to_string()}},
                "status": {"conditions": [{"type": "Initialized", "status": "True"}]},
            })
        };
        let passing = pod(entry("m", "b", "Succeeded"));
        let [mut copied, mut ending, mut starting] = [(); 3].map(|()| passing.clone());
        copied["metadata"]["uid"] = "another".into();
        ending["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        starting["status"] = json!({});
        for (pod, matched, passing) in [
            (passing, 1, 1),
            (pod(entry("m", "b", "Failed")), 1, 0),
            (pod(entry("other", "b", "Succeeded")), 1, 0),
            (copied, 1, 0),
            (ending, 0, 0),
            (starting, 0, 0),
        ] {
            assert_eq!(
                count(&marker, &pod.to_string()).unwrap(),
                Counts { matched, passing },
                "{pod}"
            );
        }
    }
}
