//! The set of namespaces that match a label selector.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, core::ApiResource};
use serde::Deserialize;
use tokio::sync::watch;

use crate::{Error, Event, Monitor, Query, Watch};

/// What a [`NamespaceSet`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NamespaceEvent {
    /// The names that match at the start. This comes once, before any `Added` or `Removed`.
    Synced(BTreeSet<String>),
    /// A namespace was created, or its labels began to match.
    Added(String),
    /// A namespace was deleted, or its labels stopped matching.
    Removed(String),
    /// An attempt failed. The set logs it and tries again.
    Failed(Error),
}

/// The namespaces that match a label selector, and the changes to that set.
///
/// It works while [`next`](Self::next) or [`wait_for_sync`](Self::wait_for_sync) is awaited.
///
/// ```no_run
/// # async fn example(client: resource_watch::kube::Client) {
/// let mut set = resource_watch::NamespaceSet::new(client, "team in (red, blue), !retired");
/// println!("at the start: {:?}", set.wait_for_sync().await);
/// while let Some(event) = set.next().await {
///     println!("{event:?}");
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct NamespaceSet {
    /// Gone once stopped.
    watch: Option<Watch<Object>>,
    monitor: Monitor,
    control: NamespaceControl,
    mode: watch::Receiver<Mode>,
    /// Names and UIDs as the server has them, once synced.
    present: Option<BTreeMap<String, String>>,
    /// The same as the consumer has them.
    told: Option<BTreeMap<String, String>>,
    /// The names on which the two differ.
    untold: BTreeSet<String>,
}

#[derive(PartialEq, Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(PartialEq, Deserialize)]
struct Metadata {
    name: String,
    uid: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Running,
    Paused,
    Stopped,
}

impl NamespaceSet {
    /// Watches the namespaces that match `selector`, written as for `kubectl -l`.
    pub fn new(client: Client, selector: &str) -> Self {
        let (resource, query) =
            (ApiResource::erase::<Namespace>(&()), Query::all().labels(selector));
        let watch =
            Watch::with_decoder(client, &resource, query, |json| serde_json::from_str(json));
        let (control, mode) = watch::channel(Mode::Running);
        Self {
            monitor: watch.monitor(),
            watch: Some(watch),
            control: NamespaceControl(control),
            mode,
            present: None,
            told: None,
            untold: BTreeSet::new(),
        }
    }

    /// The next event, or `None` once stopped. Nothing is lost if this future is dropped.
    pub async fn next(&mut self) -> Option<NamespaceEvent> {
        loop {
            let mode = *self.mode.borrow_and_update();
            if mode == Mode::Stopped {
                self.watch = None;
            }
            if mode == Mode::Running
                && let Some(event) = self.tell()
            {
                return Some(event);
            }
            let watch = self.watch.as_mut()?;
            tokio::select! {
                biased;
                _ = self.mode.changed() => {}
                event = watch.next() => match event {
                    Event::Failed(error) if mode == Mode::Running => return Some(NamespaceEvent::Failed(error)),
                    event => self.note(event),
                },
            }
        }
    }

    /// Takes the events up to [`NamespaceEvent::Synced`], and returns the names reported so far,
    /// or `None` if the set is stopped first.
    pub async fn wait_for_sync(&mut self) -> Option<BTreeSet<String>> {
        while !self.is_synced() {
            self.next().await?;
        }
        self.names()
    }

    /// Whether [`NamespaceEvent::Synced`] has been taken.
    pub fn is_synced(&self) -> bool {
        self.told.is_some()
    }

    /// The names according to the events taken so far, or `None` before the sync.
    pub fn names(&self) -> Option<BTreeSet<String>> {
        Some(self.told.as_ref()?.keys().cloned().collect())
    }

    /// Whether `name` is among the [`names`](Self::names), or `None` before the sync.
    pub fn contains(&self, name: &str) -> Option<bool> {
        Some(self.told.as_ref()?.contains_key(name))
    }

    /// A handle that pauses, resumes and stops this set.
    pub fn control(&self) -> NamespaceControl {
        self.control.clone()
    }

    /// A handle on the watch's health and counters.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    fn note(&mut self, event: Event<Object>) {
        let (object, exists) = match event {
            Event::Synced { objects, .. } => {
                let pair = |found: &Metadata| (found.name.clone(), found.uid.clone());
                self.present = Some(objects.iter().map(|object| pair(&object.metadata)).collect());
                return;
            }
            Event::Added(object) => (object, true),
            Event::Removed { last, .. } => (last, false),
            _ => return,
        };
        let Metadata { name, uid } = &object.metadata;
        let present = self.present.get_or_insert_default();
        if exists {
            present.insert(name.clone(), uid.clone());
        } else {
            present.remove(name);
        }
        if self.told.as_ref().is_some_and(|told| told.get(name) != present.get(name)) {
            self.untold.insert(name.clone());
        } else {
            self.untold.remove(name);
        }
    }

    /// Brings the consumer one step closer to the present.
    fn tell(&mut self) -> Option<NamespaceEvent> {
        let present = self.present.as_ref()?;
        let Some(told) = &mut self.told else {
            self.told = Some(present.clone());
            return self.names().map(NamespaceEvent::Synced);
        };
        let name = self.untold.pop_first()?;
        if told.remove(&name).is_some() {
            if present.contains_key(&name) {
                self.untold.insert(name.clone());
            }
            return Some(NamespaceEvent::Removed(name));
        }
        told.insert(name.clone(), present.get(&name)?.clone());
        Some(NamespaceEvent::Added(name))
    }
}

/// Pauses, resumes and stops a [`NamespaceSet`] from anywhere. Cheap to clone.
#[derive(Clone, Debug)]
pub struct NamespaceControl(watch::Sender<Mode>);

impl NamespaceControl {
    /// Holds events back. The watch goes on.
    pub fn pause(&self) {
        self.set(Mode::Paused);
    }

    /// Delivers the difference since the pause. A namespace that was re-created meanwhile is
    /// removed, then added.
    pub fn resume(&self) {
        self.set(Mode::Running);
    }

    /// Ends the watch and the events, for good.
    pub fn stop(&self) {
        self.set(Mode::Stopped);
    }

    fn set(&self, new: Mode) {
        self.0.send_modify(|mode| {
            if *mode != Mode::Stopped {
                *mode = new;
            }
        });
    }
}
