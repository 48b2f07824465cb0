//! The API server as a source: one watch on the node's pods, and one on namespaces if needed.

mod decode;
mod filter;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use resource_watch::{
    Event, NamespaceEvent, NamespaceSet, ObjectId, Watch,
    kube::{Client, core::ApiResource},
};

pub(crate) use self::decode::Decoder;
pub use self::filter::PodFilter;
use crate::{
    ConfigError, Removal, Source, UnreadablePod,
    cache::{Edit, PodCache},
    handle::Monitors,
    record::Record,
};

/// In a burst, subscribers on the same thread get a turn this often. Without one they would
/// look slow, and have their updates merged.
const EVENTS_PER_TURN: usize = 16;

pub(crate) struct ApiInput {
    /// Holds the pods of every namespace, so that one that enters the set needs no new list.
    pods: Watch<Record>,
    namespaces: Option<NamespaceSet>,
    by_label: bool,
}

impl ApiInput {
    pub(crate) fn new(
        client: Client,
        filter: &PodFilter,
        decoder: Decoder,
    ) -> Result<Self, ConfigError> {
        let query = filter.query()?;
        let selector = Some(&filter.namespace_labels).filter(|selector| !selector.is_empty());
        let namespaces = selector.map(|selector| NamespaceSet::new(client.clone(), selector));
        let decode = move |json: &str| decoder.decode(json);
        let pods = Watch::with_decoder(client, &ApiResource::erase::<Pod>(&()), query, decode);
        Ok(Self { pods, namespaces, by_label: !filter.labels.is_empty() })
    }

    pub(crate) fn monitors(&self) -> Monitors {
        Monitors {
            api: Some(self.pods.monitor()),
            namespaces: self.namespaces.as_ref().map(NamespaceSet::monitor),
            #[cfg(feature = "file")]
            manifests: Arc::default(),
        }
    }

    pub(crate) async fn run(mut self, cache: Arc<PodCache>) {
        loop {
            for _ in 0..EVENTS_PER_TURN {
                let namespace_event = async { self.namespaces.as_mut()?.next().await };
                tokio::select! {
                    // Pods go first: while events of a relist remain, the watch's cache is ahead of ours.
                    biased;
                    event = self.pods.next() => if self.is_synced() {
                        cache.edit(Source::Api, |edit| self.on_pod(event, edit));
                    },
                    Some(event) = namespace_event => if self.is_synced() {
                        cache.edit(Source::Api, |edit| self.on_namespace(&event, edit));
                    },
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// The event that makes this true is the `Synced` of the later watch, and adds all the pods.
    fn is_synced(&self) -> bool {
        self.pods.is_synced() && self.namespaces.as_ref().is_none_or(NamespaceSet::is_synced)
    }

    fn admits(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|set| set.contains(namespace) == Some(true))
    }

    fn on_pod(&self, event: Event<Record>, edit: &mut Edit<'_>) {
        match event {
            Event::Synced { .. } => self.put_all(edit, &|namespace| self.admits(namespace)),
            Event::Added(pod) | Event::Updated { new: pod, .. }
                if self.admits(pod.full_name().0) =>
            {
                edit.put_record(pod)
            }
            Event::Removed { last, missed, .. } => {
                // The server reports a pod that stops matching as deleted too. But it marks
                // every pod that it really deletes, even by force, with a deletion time.
                let relabelled = self.by_label && last.view().deletion_timestamp().is_none();
                let why = match (missed, relabelled) {
                    (true, _) => Removal::Missed,
                    (false, true) => Removal::Filtered,
                    (false, false) => Removal::Deleted,
                };
                edit.remove(last.uid(), why, Some(last.clone()));
            }
            Event::Unreadable(id) if self.admits(&id.namespace) => {
                edit.put_unreadable(unreadable(id))
            }
            Event::UnreadableRemoved(id) => edit.remove(&id.uid, Removal::Deleted, None),
            _ => {}
        }
    }

    fn on_namespace(&self, event: &NamespaceEvent, edit: &mut Edit<'_>) {
        match event {
            NamespaceEvent::Synced(names) => {
                self.put_all(edit, &|namespace| names.contains(namespace))
            }
            NamespaceEvent::Added(name) => self.put_all(edit, &|namespace| namespace == name),
            NamespaceEvent::Removed(name) => {
                edit.remove_where(Removal::Filtered, &|_, (namespace, _)| namespace == name);
            }
            _ => {}
        }
    }

    fn put_all(&self, edit: &mut Edit<'_>, wanted: &dyn Fn(&str) -> bool) {
        let pods = self.pods.objects();
        pods.filter(|pod| wanted(pod.full_name().0)).for_each(|pod| edit.put_record(pod));
        let ids = self.pods.unreadable().filter(|id| wanted(&id.namespace));
        ids.for_each(|id| edit.put_unreadable(unreadable(id)));
    }
}

fn unreadable(id: ObjectId) -> UnreadablePod {
    UnreadablePod { uid: id.uid, namespace: id.namespace, name: id.name }
}
