//! Feeding a source by hand.

use std::{collections::HashSet, fmt, sync::Arc};

use crate::{
    PodEntry, Removal, Source, UnreadablePod,
    cache::{Edit, PodCache},
    transform::Transform,
};

/// Stands in for a cluster in a consumer's tests. Say what exists, and subscribers get the
/// messages that a real source would send.
///
/// The first call of any method is the source's sync. A pod without a UID gets `namespace/name`.
///
/// ```
/// use pod_source::{Op, PodSource, Source, k8s_openapi::api::core::v1::Pod};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let (source, feed) = PodSource::builder().by_hand(Source::Api);
/// let mut updates = source.subscribe();
/// tokio::spawn(source.run());
///
/// let mut pod = Pod::default();
/// pod.metadata.uid = Some("1".into());
/// feed.replace([pod]);
/// feed.delete("1");
/// assert_eq!(updates.recv().await.unwrap().op, Op::Add);
/// assert_eq!(updates.recv().await.unwrap().op, Op::Remove);
/// # }
/// ```
#[derive(Clone)]
pub struct Feed {
    pub(crate) cache: Arc<PodCache>,
    pub(crate) source: Source,
    pub(crate) transform: Transform,
}

impl Feed {
    /// As a list would: these are all the pods. Any others are removed as [`Removal::Missed`].
    pub fn replace(&self, pods: impl IntoIterator<Item = impl Into<PodEntry>>) {
        self.replace_with_unreadable(pods, []);
    }

    /// As [`replace`](Self::replace), for a list in which some pods cannot be decoded.
    pub fn replace_with_unreadable(
        &self,
        pods: impl IntoIterator<Item = impl Into<PodEntry>>,
        unreadable: impl IntoIterator<Item = UnreadablePod>,
    ) {
        let pods: Vec<_> = pods.into_iter().map(|pod| self.prepare(pod.into())).collect();
        let unreadable: Vec<_> = unreadable.into_iter().collect();
        let present: HashSet<_> =
            pods.iter().map(PodEntry::uid).chain(unreadable.iter().map(|pod| &*pod.uid)).collect();
        self.cache.edit(self.source, |edit: &mut Edit<'_>| {
            edit.remove_where(Removal::Missed, &|uid, _| !present.contains(uid));
            pods.iter().for_each(|pod| edit.put(pod.clone()));
            unreadable.iter().for_each(|pod| edit.put_unreadable(pod.clone()));
        });
    }

    /// Adds or updates one pod. Another pod of the same name is removed first.
    pub fn apply(&self, pod: impl Into<PodEntry>) {
        let pod = self.prepare(pod.into());
        self.cache.edit(self.source, |edit| {
            edit.remove_where(Removal::Missed, &|uid, name| {
                name == pod.full_name() && uid != pod.uid()
            });
            edit.put(pod);
        });
    }

    /// Removes the pod with this UID, if there is one, as [`Removal::Deleted`].
    pub fn delete(&self, uid: &str) {
        self.cache.edit(self.source, |edit| edit.remove(uid, Removal::Deleted, None));
    }

    fn prepare(&self, mut entry: PodEntry) -> PodEntry {
        let (namespace, name) = entry.full_name();
        let stand_in = format!("{namespace}/{name}");
        let pod = Arc::make_mut(&mut entry.pod);
        pod.metadata.uid.get_or_insert(stand_in);
        pod.metadata.managed_fields = None;
        self.transform.apply(pod);
        entry
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("source", &self.source).finish_non_exhaustive()
    }
}
