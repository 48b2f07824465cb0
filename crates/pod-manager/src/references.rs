//! The cluster's objects that one pod refers to.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures_util::future::{BoxFuture, FutureExt, select_all};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret, Service},
};
use tokio::sync::Notify;

use crate::{Cluster, ClusterError, Lookup, Subscription};

type Services = Vec<Arc<Service>>;

/// One pod's subscriptions. They are made on first use and kept, so that its containers can
/// restart with no API server.
pub(crate) struct References {
    cluster: Arc<dyn Cluster>,
    namespace: String,
    config_maps: Objects<ConfigMap>,
    secrets: Objects<Secret>,
    services: Objects<Services>,
    /// Tells `changed` that there is one more object to follow.
    first_read: Notify,
}

impl References {
    pub(crate) fn new(cluster: Arc<dyn Cluster>, namespace: &str) -> Self {
        Self {
            cluster,
            namespace: namespace.to_owned(),
            config_maps: Objects(Mutex::default()),
            secrets: Objects(Mutex::default()),
            services: Objects(Mutex::default()),
            first_read: Notify::new(),
        }
    }

    pub(crate) fn cluster(&self) -> &Arc<dyn Cluster> {
        &self.cluster
    }

    /// Ends the subscriptions of a pod that will not run again.
    pub(crate) fn clear(&self) {
        self.config_maps.lock().clear();
        self.secrets.lock().clear();
        self.services.lock().clear();
    }

    /// Waits for the first answer. `None` means that there is no such ConfigMap.
    pub(crate) async fn config_map(
        &self,
        name: &str,
    ) -> Result<Option<Arc<ConfigMap>>, ClusterError> {
        let subscribe = || self.cluster.config_map(&self.namespace, name);
        self.config_maps.read(name, subscribe, &self.first_read).await
    }

    /// Waits for the first answer. `None` means that there is no such Secret.
    pub(crate) async fn secret(&self, name: &str) -> Result<Option<Arc<Secret>>, ClusterError> {
        let subscribe = || self.cluster.secret(&self.namespace, name);
        self.secrets.read(name, subscribe, &self.first_read).await
    }

    /// A ConfigMap or a Secret, for those who treat both alike.
    pub(crate) async fn data(&self, kind: Kind, name: &str) -> Result<Option<Data>, ClusterError> {
        Ok(match kind {
            Kind::ConfigMap => self.config_map(name).await?.map(Data::ConfigMap),
            Kind::Secret => self.secret(name).await?.map(Data::Secret),
        })
    }

    /// Waits for the first answer. Only the recovery from a failed read counts as a change, or
    /// every new Service would wake every pod.
    pub(crate) async fn services(&self) -> Result<Arc<Services>, ClusterError> {
        let services = self.services.read("", || self.cluster.services(), &self.first_read).await?;
        self.services.lock().values_mut().for_each(|object| object.followed = false);
        Ok(services.unwrap_or_default())
    }

    /// Resolves when an object that was read has changed. Cancel-safe.
    ///
    /// Only this call consumes a change. If reads did, a container's environment could hide an
    /// edit from the volumes.
    pub(crate) async fn changed(&self) {
        loop {
            // Made before the lists are copied, so that no first read falls between the two.
            let mut waits = vec![self.first_read.notified().boxed()];
            self.config_maps.add_waits(&mut waits);
            self.secrets.add_waits(&mut waits);
            self.services.add_waits(&mut waits);
            select_all(waits).await;
            let changes = [
                self.config_maps.take_changes(),
                self.secrets.take_changes(),
                self.services.take_changes(),
            ];
            if changes.contains(&true) {
                return;
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    ConfigMap,
    Secret,
}

impl Kind {
    pub(crate) fn not_found(self, name: &str) -> String {
        match self {
            Self::ConfigMap => format!("configmap {name:?} not found"),
            Self::Secret => format!("secret {name:?} not found"),
        }
    }
}

pub(crate) enum Data {
    ConfigMap(Arc<ConfigMap>),
    Secret(Arc<Secret>),
}

impl Data {
    /// The entries that can be variables, which leaves out a ConfigMap's `binaryData`.
    pub(crate) fn variables(&self) -> BTreeMap<&str, &[u8]> {
        let mut entries = BTreeMap::new();
        match self {
            Self::ConfigMap(map) => entries
                .extend(map.data.iter().flatten().map(|(key, text)| (&**key, text.as_bytes()))),
            Self::Secret(secret) => entries.extend(binary(&secret.data)),
        }
        entries
    }

    /// The entries that can be files: all of them.
    pub(crate) fn files(&self) -> BTreeMap<&str, &[u8]> {
        let mut entries = self.variables();
        if let Self::ConfigMap(map) = self {
            entries.extend(binary(&map.binary_data));
        }
        entries
    }
}

fn binary(map: &Option<BTreeMap<String, ByteString>>) -> impl Iterator<Item = (&str, &[u8])> {
    map.iter().flatten().map(|(key, bytes)| (&**key, &*bytes.0))
}

/// The subscriptions of one kind, by name.
struct Objects<T>(Mutex<BTreeMap<String, Object<T>>>);

struct Object<T> {
    subscription: Subscription<T>,
    /// Whether it was read, so that later versions are changes.
    followed: bool,
}

impl<T: Send + Sync> Objects<T> {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Object<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn read(
        &self,
        name: &str,
        subscribe: impl FnOnce() -> Subscription<T>,
        first_read: &Notify,
    ) -> Result<Option<Arc<T>>, ClusterError> {
        let mut subscription = self
            .lock()
            .entry(name.to_owned())
            .or_insert_with(|| Object { subscription: subscribe(), followed: false })
            .subscription
            .clone();
        let answer = subscription.wait_for(|lookup| !matches!(lookup, Lookup::Pending)).await;
        let result = match answer.as_deref() {
            Ok(Lookup::Present(object)) => Ok(Some(Arc::clone(object))),
            Ok(Lookup::Absent) => Ok(None),
            Ok(Lookup::Failed(error)) => Err(error.clone()),
            Ok(Lookup::Pending) | Err(_) => Err(ClusterError::new("the watch has ended")),
        };
        drop(answer);
        if let Some(object) = self.lock().get_mut(name).filter(|object| !object.followed) {
            *object = Object { subscription, followed: true };
            first_read.notify_waiters();
        }
        result
    }

    fn add_waits<'a>(&'a self, waits: &mut Vec<BoxFuture<'a, ()>>) {
        for object in self.lock().values().filter(|object| object.followed) {
            let mut subscription = object.subscription.clone();
            waits.push(Box::pin(async move {
                if subscription.changed().await.is_err() {
                    pending().await
                }
            }));
        }
    }

    fn take_changes(&self) -> bool {
        let mut changed = false;
        for object in self.lock().values_mut().filter(|object| object.followed) {
            changed |= object.subscription.borrow_and_update().has_changed();
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use serde_json::json;

    use super::*;
    use crate::test_cluster::TestCluster;

    fn references() -> (Arc<TestCluster>, References) {
        let cluster = Arc::new(TestCluster::default());
        (Arc::clone(&cluster), References::new(cluster, "default"))
    }

    #[tokio::test]
    async fn a_first_answer_is_waited_for_and_is_no_change() {
        let (cluster, references) = references();
        cluster.secrets.set("key", Lookup::Pending);
        assert!(references.secret("key").now_or_never().is_none());
        cluster.secrets.put("key", json!({}));
        assert!(references.secret("key").await.unwrap().is_some());
        assert!(references.changed().now_or_never().is_none());

        assert_eq!(cluster.secrets.sender("key").receiver_count(), 1);
        drop(references);
        assert_eq!(cluster.secrets.sender("key").receiver_count(), 0);
    }

    #[tokio::test]
    async fn a_wait_covers_objects_that_are_first_read_during_it() {
        let (cluster, references) = references();
        let mut changed = pin!(references.changed());
        assert!(changed.as_mut().now_or_never().is_none());
        assert_eq!(references.config_map("late").await, Ok(None));
        assert!(changed.as_mut().now_or_never().is_none());
        cluster.config_maps.put("late", json!({}));
        assert!(changed.now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_read_does_not_hide_a_change_which_is_told_once() {
        let (cluster, references) = references();
        references.config_map("settings").await.unwrap();
        cluster.config_maps.put("settings", json!({}));
        references.config_map("settings").await.unwrap();
        assert!(references.changed().now_or_never().is_some());
        assert!(references.changed().now_or_never().is_none());
    }

    #[tokio::test]
    async fn services_wake_only_a_pod_that_could_not_read_them() {
        let (cluster, references) = references();
        cluster.services.fail("");
        references.services().await.unwrap_err();
        cluster.services.put("", json!([]));
        assert!(references.changed().now_or_never().is_some());
        references.services().await.unwrap();
        cluster.services.put("", json!([{}]));
        assert!(references.changed().now_or_never().is_none());
    }
}
