//! The plugins of one kind, by name.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::watch;

use crate::registration::Plugin;

/// What a handler keeps of each plugin. Of several with one name, the one whose socket is newest
/// serves, and the one before takes over again if it leaves.
pub struct Registered<T>(watch::Sender<BTreeMap<(String, u64), Arc<T>>>);

impl<T> Default for Registered<T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<T> Registered<T> {
    /// Adds a plugin, or replaces what is kept of it.
    pub fn insert(&self, plugin: &Plugin, value: Arc<T>) {
        self.0.send_modify(|all| drop(all.insert((plugin.name.clone(), plugin.id), value)));
    }

    /// Removes a plugin, if it is there.
    pub fn remove(&self, plugin: &Plugin) {
        self.0.send_if_modified(|all| all.remove(&(plugin.name.clone(), plugin.id)).is_some());
    }

    /// The plugin that serves under this name.
    pub fn get(&self, name: &str) -> Option<Arc<T>> {
        self.0.borrow().iter().rfind(|((it, _), _)| it == name).map(|(_, value)| value.clone())
    }

    /// All the plugins that serve.
    pub fn all(&self) -> BTreeMap<String, Arc<T>> {
        self.0.borrow().iter().map(|((name, _), value)| (name.clone(), value.clone())).collect()
    }

    /// Waits until a plugin serves under this name, which may be at once.
    pub async fn wait_for(&self, name: &str) -> Arc<T> {
        self.until(|| self.get(name)).await
    }

    /// Waits until `former` is no longer the one that serves under this name.
    pub async fn replaced(&self, name: &str, former: &Arc<T>) {
        let is_former = || self.get(name).is_some_and(|now| Arc::ptr_eq(&now, former));
        self.until(|| (!is_former()).then_some(())).await;
    }

    async fn until<R>(&self, look: impl Fn() -> Option<R>) -> R {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(found) = look() {
                return found;
            }
            let _sender_is_ours = changes.changed().await;
        }
    }
}
