//! Bindings on other kinds than Pod.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, Mutex},
};

use futures_util::future::join_all;
use kube::Client;
use resource_watch::{Accessor, Event, Query};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::mpsc;

use super::{Listener, announce};
use crate::{
    hooks::{
        kinds::Found,
        object::{Id, Object},
        select::Selection,
    },
    lock,
};

/// What the accessor caches of an object.
struct Cached {
    id: Arc<Id>,
    version: Box<str>,
    /// Taken with its event, so that only bindings which keep full objects pay for them.
    json: Mutex<Option<Arc<RawValue>>>,
}

enum Update {
    Present(Arc<Cached>),
    Gone(Arc<Cached>),
    Listed,
}

#[derive(Debug, thiserror::Error)]
#[error("{binding} selects by namespace, but {resource} have none")]
pub(in crate::hooks) struct NotNamespaced {
    binding: String,
    resource: String,
}

pub(super) async fn run(
    kind: &Found,
    selection: &Selection,
    listeners: &[Listener<'_>],
    client: &Client,
) -> Result<(), NotNamespaced> {
    let selects_namespaces = |listener: &&Listener<'_>| {
        !selection.namespaces.is_empty() || listener.binding.selection.namespace_labels.is_some()
    };
    if let Some(listener) =
        listeners.iter().find(selects_namespaces).filter(|_| !kind.is_namespaced)
    {
        let resource = kind.resource.resource.clone();
        return Err(NotNamespaced { binding: listener.to_string(), resource });
    }
    let (send, mut updates) = mpsc::unbounded_channel();
    let watches = queries(selection).into_iter().map(|query| {
        let accessor =
            Accessor::with_decoder(client.clone(), &kind.resource, query, Cached::decode);
        let send = send.clone();
        accessor.on_event(move |event| forward(event, &send));
        accessor.run()
    });
    let watches: Vec<_> = watches.collect();
    let mut lists_left = watches.len();
    let mut watching = pin!(join_all(watches));
    loop {
        // The watches read on only when the channel is empty, which is what bounds it.
        let next = tokio::select! {
            biased;
            Some(next) = updates.recv() => next,
            _ = &mut watching => return Ok(()),
        };
        match next {
            Update::Present(cached) => {
                let Some(object) = cached.take() else { continue };
                announce(listeners, &cached.id, Some(&object), false).await;
            }
            Update::Gone(cached) => {
                announce(listeners, &cached.id, cached.take().as_ref(), true).await;
            }
            Update::Listed => {
                lists_left -= 1;
                if lists_left == 0 {
                    listeners.iter().for_each(Listener::listed);
                }
            }
        }
    }
}

/// One for each name in each namespace, so that a Role on just those is enough.
fn queries(selection: &Selection) -> Vec<Query> {
    let all =
        Query::all().labels(&selection.labels.to_string()).fields(&selection.field_selector());
    let narrow = |queries: Vec<Query>, names: &[String], by: fn(Query, &str) -> Query| {
        if names.is_empty() {
            return queries;
        }
        let each =
            queries.iter().flat_map(|query| names.iter().map(|name| by(query.clone(), name)));
        each.collect()
    };
    let by_namespace =
        narrow(vec![all], &selection.namespaces, |query, name| query.namespace(name));
    narrow(by_namespace, &selection.names, Query::name)
}

fn forward(event: &Event<Cached>, updates: &mpsc::UnboundedSender<Update>) {
    let send = |next| drop(updates.send(next));
    match event {
        Event::Synced { objects, .. } => {
            objects.iter().cloned().map(Update::Present).for_each(send);
            send(Update::Listed);
        }
        Event::Added(new) | Event::Updated { new, .. } => send(Update::Present(new.clone())),
        Event::Removed { last, .. } => send(Update::Gone(last.clone())),
        _ => {}
    }
}

impl Cached {
    fn decode(json: &str) -> serde_json::Result<Self> {
        type Members<'a> = BTreeMap<String, &'a RawValue>;
        let mut object: Members<'_> = serde_json::from_str(json)?;
        let mut metadata: Members<'_> =
            serde_json::from_str(object.get("metadata").map_or("{}", |it| it.get()))?;
        // The watch may leave a `null` in their place, which a pod does not have.
        metadata.remove("managedFields");
        let text = |key| serde_json::from_str(metadata.get(key).map_or("\"\"", |it| it.get()));
        let id = Id { namespace: text("namespace")?, name: text("name")?, uid: text("uid")? };
        let (version, metadata) = (text("resourceVersion")?, to_raw_value(&metadata)?);
        object.insert("metadata".into(), &metadata);
        let json = Mutex::new(Some(to_raw_value(&object)?.into()));
        Ok(Self { id: Arc::new(id), version, json })
    }

    fn take(&self) -> Option<Object> {
        lock(&self.json).take().map(Object::Json)
    }
}

impl PartialEq for Cached {
    fn eq(&self, other: &Self) -> bool {
        (&self.id, &self.version) == (&other.id, &other.version)
    }
}
