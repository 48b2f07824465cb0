//! From the cluster and the clock to the queues.

mod resources;

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, FutureExt, try_join_all};
use jiff::Timestamp;
use kube::core::Selector;
use pod_source::Op;
use resource_watch::{NamespaceEvent, NamespaceSet};
use serde_json::value::RawValue;

use self::resources::NotNamespaced;
use super::{
    config::{Binding, Crontab, Kind},
    engine::Engine,
    kinds,
    object::{Id, Item, Object},
    select::Selection,
};
use crate::Context;

/// How soon a schedule notices that the wall clock was set.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// A binding, as a feed tells it of objects.
#[derive(Clone)]
pub(super) struct Listener<'a> {
    pub(super) engine: &'a Engine,
    pub(super) index: usize,
    pub(super) hook: usize,
    pub(super) binding: Arc<Binding>,
}

/// Bindings that ask for the same objects share a watch, and so get its events in one order.
///
/// Fails if a binding does not fit its kind, which only the API server can tell.
pub(super) async fn run(
    listeners: Vec<Listener<'_>>,
    context: &Context,
) -> Result<(), NotNamespaced> {
    let mut feeds: Vec<BoxFuture<'_, Result<(), NotNamespaced>>> = Vec::new();
    let namespace_labels = |binding: &Binding| binding.selection.namespace_labels.clone();
    for (selector, listeners) in group(&listeners, namespace_labels) {
        feeds.extend(selector.map(|it| namespaces(it, listeners, context).map(Ok).boxed()));
    }
    let asked = |binding: &Binding| match &binding.kind {
        Kind::Other(_) => (
            binding.kind.clone(),
            Selection { namespace_labels: None, ..binding.selection.clone() },
        ),
        kind => (kind.clone(), Selection::default()),
    };
    for ((kind, selection), listeners) in group(&listeners, asked) {
        feeds.push(match kind {
            Kind::Pod => pods(listeners, context).map(Ok).boxed(),
            Kind::Schedule(crontab) => schedule(crontab, listeners).map(Ok).boxed(),
            Kind::Other(name) => Box::pin(async move {
                let kind = kinds::wait_for(&context.client, &name).await;
                resources::run(&kind, &selection, &listeners, &context.client).await
            }),
        });
    }
    try_join_all(feeds).await.map(drop)
}

fn group<'a, K: PartialEq>(
    listeners: &[Listener<'a>],
    key: impl Fn(&Binding) -> K,
) -> Vec<(K, Vec<Listener<'a>>)> {
    let mut groups: Vec<(K, Vec<_>)> = Vec::new();
    for listener in listeners.iter().cloned() {
        let key = key(&listener.binding);
        match groups.iter_mut().find(|(other, _)| *other == key) {
            Some((_, group)) => group.push(listener),
            None => groups.push((key, vec![listener])),
        }
    }
    groups
}

async fn schedule(crontab: Crontab, listeners: Vec<Listener<'_>>) {
    while let Some(due) = crontab.after(Timestamp::now()) {
        while let Ok(left) = Duration::try_from(due.duration_since(Timestamp::now())) {
            tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
        }
        for Listener { engine, index, .. } in &listeners {
            engine.edit(|queues| queues.trigger(*index));
        }
    }
}

async fn pods(listeners: Vec<Listener<'_>>, context: &Context) {
    let (mut updates, mut is_first) = (context.pods.subscribe(), true);
    while let Some(update) = updates.recv().await {
        for entry in &update.pods {
            let (namespace, name) = entry.full_name();
            let id = Id { namespace: namespace.into(), name: name.into(), uid: entry.uid().into() };
            let object = Object::pod(entry.pod.clone());
            announce(&listeners, &Arc::new(id), Some(&object), update.op == Op::Remove).await;
        }
        if std::mem::take(&mut is_first) {
            listeners.iter().for_each(Listener::listed);
        }
    }
}

/// Tells all of them at once, when every filter is done: a hook that one binding starts must not
/// find the old state in another's snapshot.
async fn announce(
    listeners: &[Listener<'_>],
    id: &Arc<Id>,
    object: Option<&Object>,
    is_gone: bool,
) {
    let mut outcomes = Vec::new();
    for listener in listeners {
        // As from the API server, a pod that ceases to match leaves with the last state that did.
        let matching = object.filter(|object| match object {
            Object::Pod { pod, .. } => listener.binding.selection.has_pod(pod),
            Object::Json(_) => true,
        });
        let item = match matching {
            Some(object) => Some(listener.item(id, object).await),
            None => None,
        };
        outcomes.push((listener.index, is_gone || matching.is_none(), item));
    }
    let Some(Listener { engine, .. }) = listeners.first() else { return };
    engine.edit(|queues| {
        for (binding, has_left, item) in outcomes {
            if has_left {
                queues.remove(binding, id, item);
            } else if let Some(item) = item {
                queues.put(binding, item);
            }
        }
    });
}

async fn namespaces(selector: Selector, listeners: Vec<Listener<'_>>, context: &Context) {
    let mut set = NamespaceSet::new(context.client.clone(), &selector.to_string());
    let tell = |name: &str, matches| {
        for Listener { engine, index, .. } in &listeners {
            engine.edit(|queues| queues.set_namespace(*index, name, matches));
        }
    };
    while let Some(event) = set.next().await {
        match event {
            NamespaceEvent::Synced(names) => {
                names.iter().for_each(|name| tell(name, true));
                listeners.iter().for_each(Listener::listed);
            }
            NamespaceEvent::Added(name) => tell(&name, true),
            NamespaceEvent::Removed(name) => tell(&name, false),
            _ => {}
        }
    }
}

impl Listener<'_> {
    fn listed(&self) {
        self.engine.edit(|queues| queues.listed(self.index));
    }

    async fn item(&self, id: &Arc<Id>, object: &Object) -> Item {
        let (filter_result, filter_error) = match &self.binding.filter {
            None => (None, None),
            Some(filter) => match filter.apply(object).await {
                Ok(result) => (Some(result), None),
                Err(error) => {
                    self.engine.hooks[self.hook].metrics.filter_errors.inc();
                    tracing::warn!("{self}: its jqFilter fails on {id}, and gives null: {error}");
                    (Some(RawValue::NULL.to_owned()), Some(error.to_string().into()))
                }
            },
        };
        let object = self.binding.keep_objects.then(|| object.clone());
        Item { id: id.clone(), object, filter_result, filter_error }
    }
}

impl std::fmt::Display for Listener<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let hook = &self.engine.hooks[self.hook].program.name;
        write!(f, "the binding {:?} of {hook}", self.binding.name)
    }
}
