//! Probes the node's pods as `PodProbeMarker`s ask, and shows the results on the pods.
//!
//! A change to a pod, to a marker of its namespace or to a probe's state only enqueues the pod.
//! `plan` then says what it should carry, and `change` how to get there from what it has.

mod api;
mod change;
mod counting;
mod kruise;
mod managed;
mod marker;
mod metrics;
mod plan;
mod pod_marks;
mod probing;
mod reconcile;
mod slots;
mod spec;
#[cfg(test)]
mod tests;
mod validate;

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use futures_util::future::{join, join_all};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::{GroupVersionResource, Selector};
use pod_source::PodEntry;
use podwright_probe::Exec;
use resource_watch::{Accessor, Change, Key, Query, ReadError, WorkQueue};

use self::{marker::Marker, metrics::Metrics, reconcile::Reconciler, slots::Slots};
use crate::{Blocker, BoxError, Builder, Context};

/// How many pods may be written to at once.
const WORKERS: usize = 8;

/// The settings of [`Builder::probe_markers`].
#[derive(Clone, Default)]
#[must_use]
pub struct ProbeMarkers {
    exec: Option<Arc<dyn Exec>>,
    has_kruise: bool,
}

impl ProbeMarkers {
    /// Also acts on the `PodProbeMarker`s of `apps.kruise.io`, but for those that OpenKruise itself
    /// acts on. It needs the same verbs on them as on ours.
    pub fn kruise(mut self) -> Self {
        self.has_kruise = true;
        self
    }

    /// Runs `exec` probes through `runtime`. Without one, each is refused in an event on its pod.
    pub fn exec(mut self, runtime: impl Exec + 'static) -> Self {
        self.exec = Some(Arc::new(runtime));
        self
    }
}

impl fmt::Debug for ProbeMarkers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProbeMarkers")
            .field("exec", &self.exec.is_some())
            .field("kruise", &self.has_kruise)
            .finish()
    }
}

impl Builder {
    /// Runs the probes of `PodProbeMarker`s on the node's pods, and marks the pods.
    ///
    /// It needs `list` and `watch` on `podprobemarkers.podwright.io`, `get` and `patch` on
    /// `pods/status`, and `create` on `events`. To count the markers' pods, it needs `patch` on
    /// `podprobemarkers/status`, and `create`, `list`, `watch` and `update` on `leases` in the
    /// client's default namespace.
    pub fn probe_markers(self, settings: ProbeMarkers) -> Self {
        self.part("markers", move |context, starting| {
            let groups =
                ["podwright.io"].into_iter().chain(settings.has_kruise.then_some(kruise::GROUP));
            let watch = |group| {
                let resource = GroupVersionResource::gvr(group, "v1alpha1", "podprobemarkers");
                Accessor::dynamic(context.client.clone(), &resource, Query::all())
            };
            let markers = Markers(groups.map(watch).collect());
            let marking = run(Shared::new(context.clone(), settings), markers.clone(), starting);
            Box::pin(async move {
                tokio::select! {
                    outcome = marking => outcome,
                    () = counting::run(&context, &markers) => Ok(()),
                }
            })
        })
    }
}

/// The markers of each API group.
#[derive(Clone)]
struct Markers(Vec<Accessor<Marker>>);

impl Markers {
    /// By group, and then by name.
    fn list(&self, namespace: Option<&str>) -> Result<Vec<Arc<Marker>>, ReadError> {
        let lists = self.0.iter().map(|group| group.list(namespace, &Selector::default()));
        Ok(lists.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

/// What the reconciler and the probes' tasks share.
struct Shared {
    context: Context,
    exec: Option<Arc<dyn Exec>>,
    /// The pods that need a fresh look.
    queue: WorkQueue<Key>,
    slots: Slots,
    metrics: Metrics,
}

impl Shared {
    fn new(context: Context, ProbeMarkers { exec, .. }: ProbeMarkers) -> Arc<Self> {
        let (slots, metrics) = (Slots::new(context.settings.clone()), Metrics::new(&context));
        let queue = WorkQueue::with_retry(reconcile::retry());
        Arc::new(Self { context, exec, queue, slots, metrics })
    }

    fn enqueue(&self, pod: &PodEntry) {
        let (namespace, name) = pod.full_name();
        self.queue.add(Key::new(namespace, name));
    }

    /// Puts a warning on a pod, once for each `subject`.
    fn warn(&self, pod: &PodId, reason: &'static str, subject: &str, message: &str) {
        let topic = topic((reason, subject));
        self.context.reports.add("Warning", pod.reference(), topic, reason, message);
    }
}

/// A number that an event is sent only once for.
fn topic(about: impl Hash) -> i64 {
    let mut hasher = DefaultHasher::new();
    about.hash(&mut hasher);
    hasher.finish().cast_signed()
}

#[derive(Clone)]
struct PodId {
    key: Key,
    uid: String,
}

impl PodId {
    fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(self.key.namespace.clone()),
            name: Some(self.key.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

async fn run(shared: Arc<Shared>, markers: Markers, starting: Blocker) -> Result<(), BoxError> {
    let Context { pods, .. } = &shared.context;
    let on_marker = |key: Key, change: Change<Marker>| {
        if let Change::Present(marker) = change
            && let Some(problem) = &marker.problem
        {
            let (object, generation) = (marker.reference.clone(), marker.generation);
            shared.context.reports.add("Warning", object, generation, "InvalidMarker", problem);
        }
        // Pods that are not listed yet are enqueued when they are.
        let present = pods.reader().list().unwrap_or_default();
        let neighbours = present.iter().filter(|pod| pod.full_name().0 == key.namespace);
        neighbours.for_each(|pod| shared.enqueue(pod));
        std::future::ready(Ok::<_, String>(()))
    };
    let mut on_markers = Vec::new();
    for group in &markers.0 {
        on_markers.push(join(group.run(), group.handler("markers")?.run(on_marker)));
    }
    let on_pods = async {
        let mut updates = pods.subscribe();
        while let Some(update) = updates.recv().await {
            update.pods.iter().for_each(|pod| shared.enqueue(pod));
        }
    };
    let reconcile = async {
        // Until the markers are listed, every mark would look left over.
        let synced = join_all(markers.0.iter().map(Accessor::synced)).await;
        if !synced.contains(&false) && pods.synced().await.is_ok() {
            drop(starting);
            let reconciler = Reconciler::new(shared.clone(), markers.clone());
            shared.queue.run("marks", WORKERS, |key| reconciler.reconcile(key)).await;
        }
    };
    tokio::join!(join_all(on_markers), on_pods, reconcile);
    Ok(())
}

/// Text from a container or a server, fit for a log or a condition.
fn one_line(text: &str) -> String {
    text[..text.floor_char_boundary(1024)].replace(char::is_control, " ").trim().to_owned()
}
