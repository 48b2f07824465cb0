//! A consumer that checks every message against the contract, and replays it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use pod_source::{
    Builder, Handle, Op, PodEntry, PodSource, PodUpdate, PodView, Shape, Updates,
    k8s_openapi::api::core::v1::Pod, resource_watch,
};
use tokio::time::timeout;

use crate::server::Server;

/// Longer than any deadline and back-off together.
pub(crate) const SETTLE: Duration = Duration::from_secs(300);
pub(crate) const NOTHING: [&str; 0] = [];

/// Runs a source in the background.
pub(crate) fn spawn<P: Shape>(source: PodSource<P>) -> Handle<P> {
    let handle = source.handle();
    tokio::spawn(source.run());
    handle
}

/// The part of the contract that only one shape can show.
pub(crate) trait Checked: Shape {
    /// `old` is what an UPDATE replaces.
    fn check(_pod: &PodEntry<Self>, _old: Option<PodEntry<Self>>) {}
}

impl Checked for PodView {}

impl Checked for Pod {
    fn check(pod: &PodEntry, old: Option<PodEntry>) {
        assert_eq!(pod.metadata.managed_fields, None);
        let Some(old) = old else { return };
        let (uid, told) = (pod.uid(), pod.changes);
        assert!(told.spec || old.spec == pod.spec, "an untold change to {uid}'s spec");
        assert!(told.status || old.status == pod.status, "an untold change to {uid}'s status");
        assert!(told.metadata || old.metadata.labels == pod.metadata.labels);
    }
}

pub(crate) struct Consumer<P = Pod> {
    pub(crate) handle: Handle<P>,
    updates: Updates<P>,
    synced: bool,
    /// By UID.
    pub(crate) pods: BTreeMap<String, PodEntry<P>>,
    pub(crate) left_alone: BTreeSet<String>,
}

impl Consumer {
    pub(crate) fn start(source: Builder) -> Self {
        Self::join(&spawn(source.build().expect("a valid filter")))
    }

    /// Creates the pods, each with its name for a UID, and takes the first ADD.
    pub(crate) async fn synced(server: &Server, pods: &[&str]) -> Self {
        pods.iter().for_each(|name| server.create(name, name));
        let mut consumer = Self::start(server.source());
        consumer.settle().await;
        assert_eq!(consumer.pods.len(), pods.len());
        consumer
    }
}

impl Consumer<PodView> {
    pub(crate) fn compact(source: Builder) -> Self {
        Self::join(&spawn(source.build_compact().expect("a valid filter")))
    }
}

impl<P: Checked> Consumer<P> {
    pub(crate) fn join(handle: &Handle<P>) -> Self {
        let (pods, left_alone) = Default::default();
        Self {
            handle: handle.clone(),
            updates: handle.subscribe(),
            synced: false,
            pods,
            left_alone,
        }
    }

    pub(crate) fn health(&self) -> resource_watch::Health {
        self.handle.health().api.expect("the API is a source")
    }

    /// The next message, if one comes in time, as a line for each pod: `OP uid detail`.
    pub(crate) async fn take(&mut self, patience: Duration) -> Option<Vec<String>> {
        let update = timeout(patience, self.updates.recv()).await.ok()?.expect("the source runs");
        Some(self.replay(update))
    }

    /// All that comes until the stream is quiet.
    pub(crate) async fn settle(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        while let Some(more) = self.take(SETTLE).await {
            lines.extend(more);
        }
        lines
    }

    fn replay(&mut self, update: PodUpdate<P>) -> Vec<String> {
        let op = update.op.as_str();
        let first = !std::mem::replace(&mut self.synced, true);
        assert!(!first || update.op == Op::Add, "the first message is {op}");
        let mut lines = Vec::new();
        for pod in update.unreadable {
            assert!(first || update.op == Op::Remove && self.left_alone.remove(&pod.uid));
            self.left_alone.extend(first.then(|| pod.uid.clone()));
            lines.push(format!("{op} {} unreadable", pod.uid));
        }
        for pod in update.pods {
            let uid = pod.uid().to_owned();
            let old = self.pods.remove(&uid);
            assert_eq!(old.is_none(), update.op == Op::Add, "{op} of {uid} is out of order");
            assert_eq!(pod.removal.is_some(), update.op == Op::Remove);
            assert_eq!(pod.changes.names().count() > 0, update.op == Op::Update);
            P::check(&pod, old.filter(|_| update.op == Op::Update));
            let detail: Vec<_> =
                pod.changes.names().chain(pod.removal.map(|why| why.as_str())).collect();
            lines.push(format!("{op} {uid} {}", detail.join(",")).trim_end().to_owned());
            if update.op != Op::Remove {
                let taken = self.pods.values().any(|other| other.full_name() == pod.full_name());
                assert!(!taken, "{uid} came before the REMOVE of the pod that had its name");
                self.left_alone.remove(&uid);
                self.pods.insert(uid, pod);
            }
        }
        assert!(first || !lines.is_empty(), "an empty {op}");
        lines
    }
}
