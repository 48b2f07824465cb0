//! The present pods of every source. Sources write to it; subscribers and readers hear of it.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    fmt, mem,
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::sync::{Notify, watch};
use tokio_stream::{StreamExt, wrappers::WatchStream};

use crate::{
    Changes, Op, PodEntry, Removal, Shape, Source, Unavailable, UnreadablePod, Updates,
    backlog::Message,
    index::{Index, Retention},
    lock,
    record::{Cached, Form, Record},
    subscriber::Subscriber,
};

pub(crate) struct PodCache {
    pub(crate) sources: Vec<Source>,
    capacity: usize,
    form: Form,
    /// Mirror pods are then only in the index.
    pub(crate) hides_mirrors: bool,
    state: Mutex<State>,
    /// Fires on every change. Whoever holds a receiver keeps the source running.
    pub(crate) changed: watch::Sender<()>,
    /// Tells the running source of a new subscriber, or to stop.
    pub(crate) attention: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    /// A source is here once it has synced.
    synced: BTreeMap<Source, Pods>,
    pub(crate) subscribers: Vec<Arc<Subscriber>>,
    /// Subscribers whose backlog nobody delivers yet.
    pub(crate) newcomers: Vec<Arc<Subscriber>>,
    /// Built on the first lookup, so that only those who use it pay for it.
    index: Option<Index>,
    pub(crate) stopped: bool,
}

/// One source's pods, by UID.
#[derive(Default)]
struct Pods {
    readable: HashMap<String, Cached>,
    unreadable: HashMap<String, UnreadablePod>,
}

impl Pods {
    fn shown(&self) -> impl Iterator<Item = &Cached> {
        self.readable.values().filter(|pod| !pod.is_hidden)
    }

    fn first_message(&self, source: Source) -> Message {
        let by_name: BTreeMap<_, _> =
            self.shown().map(|pod| ((pod.full_name(), pod.uid()), pod)).collect();
        let unreadable = self.unreadable.values().cloned().collect();
        Message { op: Op::Add, source, pods: by_name.into_values().cloned().collect(), unreadable }
    }
}

impl PodCache {
    pub(crate) fn new(
        sources: Vec<Source>,
        capacity: usize,
        form: Form,
        retention: Option<Retention>,
    ) -> Self {
        let state = Mutex::new(State { index: retention.map(Index::new), ..State::default() });
        Self {
            sources,
            capacity,
            form,
            hides_mirrors: false,
            state,
            changed: watch::Sender::new(()),
            attention: Notify::new(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Whether `state` is the whole truth.
    pub(crate) fn availability(&self, state: &State) -> Result<(), Unavailable> {
        if state.stopped {
            Err(Unavailable::Stopped)
        } else if state.synced.len() < self.sources.len() {
            Err(Unavailable::NotSynced)
        } else {
            Ok(())
        }
    }

    #[cfg(feature = "file")]
    pub(crate) fn has_synced(&self, source: Source) -> bool {
        self.state().synced.contains_key(&source)
    }

    pub(crate) fn subscribe<P: Shape>(&self) -> Updates<P> {
        let (subscriber, updates) = Subscriber::new(self.capacity, self.changed.subscribe());
        let mut state = self.state();
        if !state.stopped {
            for (source, pods) in &state.synced {
                subscriber.send_first(pods.first_message(*source));
            }
            state.subscribers.push(subscriber.clone());
            state.newcomers.push(subscriber);
            self.attention.notify_one();
        }
        updates
    }

    /// Asks `check` after every change until it has an answer.
    pub(crate) async fn until<T>(&self, check: impl Fn() -> Option<T>) -> T {
        let mut answers = WatchStream::new(self.changed.subscribe()).filter_map(|()| check());
        answers.next().await.expect("we hold the sender")
    }

    pub(crate) fn stop(&self) {
        let was = mem::replace(&mut *self.state(), State { stopped: true, ..State::default() });
        drop(was);
        self.changed.send_replace(());
        self.attention.notify_one();
    }

    /// Makes changes to one source's pods, all at once for those who look.
    pub(crate) fn edit(&self, source: Source, change: impl FnOnce(&mut Edit<'_>)) {
        let mut state = self.state();
        if state.stopped {
            return;
        }
        let State { synced, subscribers, index, .. } = &mut *state;
        let first = !synced.contains_key(&source);
        let pods = synced.entry(source).or_default();
        let hides_mirrors = self.hides_mirrors && source == Source::Api;
        let audience = if first { &[] } else { subscribers.as_slice() };
        change(&mut Edit { source, form: self.form, hides_mirrors, pods, index, audience });
        if first {
            subscribers
                .iter()
                .for_each(|subscriber| subscriber.send_first(pods.first_message(source)));
        }
        drop(state);
        self.changed.send_replace(());
    }
}

impl fmt::Debug for PodCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodCache").field("sources", &self.sources).finish_non_exhaustive()
    }
}

impl State {
    pub(crate) fn pods(&self) -> impl Iterator<Item = &Cached> {
        self.synced.values().flat_map(Pods::shown)
    }

    pub(crate) fn unreadable(&self) -> impl Iterator<Item = &UnreadablePod> {
        self.synced.values().flat_map(|pods| pods.unreadable.values())
    }

    pub(crate) fn index(&mut self) -> &mut Index {
        self.index.get_or_insert_with(|| {
            let mut index = Index::new(Retention::default());
            let all = self.synced.values().flat_map(|pods| pods.readable.values());
            all.for_each(|pod| index.insert(pod));
            index
        })
    }
}

/// A source's first edit is its sync, and subscribers get its result as one ADD. In later edits
/// each change is a message.
pub(crate) struct Edit<'a> {
    source: Source,
    form: Form,
    hides_mirrors: bool,
    pods: &'a mut Pods,
    index: &'a mut Option<Index>,
    audience: &'a [Arc<Subscriber>],
}

impl Edit<'_> {
    pub(crate) fn put(&mut self, pod: PodEntry) {
        self.put_record(Arc::new(Record::new(pod, self.form)));
    }

    pub(crate) fn put_record(&mut self, record: Arc<Record>) {
        let is_hidden = self.hides_mirrors && record.view().mirror_of().is_some();
        let pod = Cached {
            record,
            source: self.source,
            changes: Changes::default(),
            removal: None,
            is_hidden,
        };
        self.pods.unreadable.remove(pod.uid());
        let old = self.pods.readable.insert(pod.uid().to_owned(), pod.clone());
        if let Some(index) = self.index {
            index.insert(&pod);
        }
        let Some(old) = old else { return self.send(Op::Add, &pod) };
        let in_pod = LazyCell::new(|| pod.changes_since(&old));
        let in_view = LazyCell::new(|| pod.view().changes_since(old.view()));
        for subscriber in self.audience.iter().filter(|_| !is_hidden) {
            let changes = if subscriber.is_whole { *in_pod } else { *in_view };
            if changes != Changes::default() {
                subscriber.send(Op::Update, Cached { changes, ..pod.clone() });
            }
        }
    }

    /// A pod that was once readable keeps that state.
    pub(crate) fn put_unreadable(&mut self, pod: UnreadablePod) {
        if !self.pods.readable.contains_key(&pod.uid) {
            self.pods.unreadable.insert(pod.uid.clone(), pod);
        }
    }

    /// `last` is the pod's final state, if that is newer than the one we hold.
    pub(crate) fn remove(&mut self, uid: &str, why: Removal, last: Option<Arc<Record>>) {
        if let Some(pod) = self.pods.unreadable.remove(uid) {
            self.audience
                .iter()
                .for_each(|subscriber| subscriber.send_unreadable_gone(self.source, &pod));
        }
        let Some(held) = self.pods.readable.remove(uid) else { return };
        let record = last.unwrap_or_else(|| held.record.clone());
        let last = Cached { record, removal: Some(why), ..held };
        if let Some(index) = self.index {
            index.insert(&last);
        }
        self.send(Op::Remove, &last);
    }

    /// Removes the pods for which `is_gone(uid, (namespace, name))` is true.
    pub(crate) fn remove_where(
        &mut self,
        why: Removal,
        is_gone: &dyn Fn(&str, (&str, &str)) -> bool,
    ) {
        let readable = self.pods.readable.values().map(|pod| (pod.uid(), pod.full_name()));
        let unreadable =
            self.pods.unreadable.values().map(|pod| (&*pod.uid, (&*pod.namespace, &*pod.name)));
        let uids: Vec<_> = readable
            .chain(unreadable)
            .filter(|&(uid, name)| is_gone(uid, name))
            .map(|(uid, _)| uid.to_owned())
            .collect();
        uids.iter().for_each(|uid| self.remove(uid, why, None));
    }

    fn send(&self, op: Op, pod: &Cached) {
        if !pod.is_hidden {
            self.audience.iter().for_each(|subscriber| subscriber.send(op, pod.clone()));
        }
    }
}
