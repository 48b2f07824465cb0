//! The cluster's objects that one pod refers to.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::{Arc, Mutex},
    task::Poll,
};

use futures_util::{
    stream::{self, BoxStream, SelectAll, StreamExt},
    task::AtomicWaker,
};
use k8s_openapi::api::core::v1::{ClusterTrustBundleProjection, ConfigMap, Pod, Secret, Service};
use podwright_core::{
    data::{Data, DataKind},
    sync::lock,
};
use tokio::task::coop::unconstrained;

use crate::{CertificateRequest, Cluster, ClusterError, Lookup, PodCertificate, Subscription};

type Services = Vec<Arc<Service>>;

/// One pod's subscriptions. They are made on first use and kept, so that its containers can
/// restart with no API server.
pub(crate) struct References {
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) namespace: String,
    config_maps: Objects<ConfigMap>,
    secrets: Objects<Secret>,
    services: Objects<Services>,
    trust_anchors: Objects<String>,
    certificates: Objects<PodCertificate>,
    changes: Changes,
}

impl References {
    pub(crate) fn new(cluster: Arc<dyn Cluster>, namespace: &str) -> Self {
        Self {
            cluster,
            namespace: namespace.to_owned(),
            config_maps: Objects(Mutex::default()),
            secrets: Objects(Mutex::default()),
            services: Objects(Mutex::default()),
            trust_anchors: Objects(Mutex::default()),
            certificates: Objects(Mutex::default()),
            changes: Changes::default(),
        }
    }

    /// Ends the subscriptions of a pod that will not run again.
    pub(crate) fn clear(&self) {
        lock(&self.config_maps.0).clear();
        lock(&self.secrets.0).clear();
        lock(&self.services.0).clear();
        lock(&self.trust_anchors.0).clear();
        lock(&self.certificates.0).clear();
        lock(&self.changes.streams).clear();
    }

    /// Waits for the first answer. `None` means that there is no such ConfigMap.
    pub(crate) async fn config_map(
        &self,
        name: &str,
    ) -> Result<Option<Arc<ConfigMap>>, ClusterError> {
        let subscribe = || self.cluster.config_map(&self.namespace, name);
        self.config_maps.read(name, subscribe, |_| true, &self.changes).await
    }

    /// Waits for the first answer. `None` means that there is no such Secret.
    pub(crate) async fn secret(&self, name: &str) -> Result<Option<Arc<Secret>>, ClusterError> {
        let subscribe = || self.cluster.secret(&self.namespace, name);
        self.secrets.read(name, subscribe, |_| true, &self.changes).await
    }

    /// A ConfigMap or a Secret, for those who treat both alike.
    pub(crate) async fn data(
        &self,
        kind: DataKind,
        name: &str,
    ) -> Result<Option<Data>, ClusterError> {
        Ok(match kind {
            DataKind::ConfigMap => self.config_map(name).await?.map(Data::ConfigMap),
            DataKind::Secret => self.secret(name).await?.map(Data::Secret),
        })
    }

    /// Waits for the first answer. Only the recovery from a failed read counts as a change, or
    /// every new Service would wake every pod.
    pub(crate) async fn services(&self) -> Result<Arc<Services>, ClusterError> {
        let (subscribe, has_failed) =
            (|| self.cluster.services(), |it: &_| matches!(it, &Lookup::Failed(_)));
        Ok(self.services.read("", subscribe, has_failed, &self.changes).await?.unwrap_or_default())
    }

    /// Counts as a change.
    pub(crate) fn wake(&self) {
        lock(&self.changes.streams).push(stream::iter([()]).boxed());
        self.changes.waker.wake();
    }

    /// Waits for the first answer. `None` means that the projection selects no bundle.
    pub(crate) async fn trust_anchors(
        &self,
        projection: &ClusterTrustBundleProjection,
    ) -> Result<Option<Arc<String>>, ClusterError> {
        let key = serde_json::to_string(projection).unwrap_or_default();
        let subscribe = || self.cluster.trust_anchors(projection);
        self.trust_anchors.read(&key, subscribe, |_| true, &self.changes).await
    }

    /// Waits for the first answer. Each `id` has a key of its own.
    pub(crate) async fn pod_certificate(
        &self,
        pod: &Pod,
        id: &str,
        request: &CertificateRequest,
    ) -> Result<Arc<PodCertificate>, ClusterError> {
        let subscribe = || self.cluster.pod_certificate(pod, request);
        let issued = self.certificates.read(id, subscribe, |_| true, &self.changes).await?;
        issued.ok_or_else(|| ClusterError::new("none has been issued"))
    }

    /// Resolves when an object that was read has changed. Cancel-safe.
    ///
    /// Only this call consumes a change. If reads did, a container's environment could hide an
    /// edit from the volumes.
    pub(crate) async fn changed(&self) {
        let take_all = poll_fn(|context| {
            self.changes.waker.register(context.waker());
            let (mut streams, mut result) = (lock(&self.changes.streams), Poll::Pending);
            while let Poll::Ready(Some(())) = streams.poll_next_unpin(context) {
                result = Poll::Ready(());
            }
            result
        });
        // Out of budget, each of many changed objects would be polled again and again.
        unconstrained(take_all).await;
    }
}

/// The changes of the objects that were read. They are kept from one wait to the next, so that a
/// wait costs the same however many objects there are.
#[derive(Default)]
struct Changes {
    streams: Mutex<SelectAll<BoxStream<'static, ()>>>,
    /// Woken when there is one more stream.
    waker: AtomicWaker,
}

/// Whether an object's next version is of interest, given the last one.
type Follows<T> = fn(&Lookup<T>) -> bool;

impl Changes {
    fn follow<T: Send + Sync + 'static>(&self, subscription: Subscription<T>, follows: Follows<T>) {
        let changes = stream::unfold(Some(subscription), move |subscription| async move {
            let mut subscription = subscription?;
            subscription.changed().await.ok()?;
            let goes_on = follows(&subscription.borrow_and_update());
            Some(((), goes_on.then_some(subscription)))
        });
        lock(&self.streams).push(changes.boxed());
        self.waker.wake();
    }
}

/// The subscriptions of one kind, by name.
struct Objects<T>(Mutex<BTreeMap<String, Object<T>>>);

struct Object<T> {
    subscription: Subscription<T>,
    /// Whether it was read, so that later versions are changes.
    was_read: bool,
}

impl<T: Send + Sync + 'static> Objects<T> {
    async fn read(
        &self,
        name: &str,
        subscribe: impl FnOnce() -> Subscription<T>,
        follows: Follows<T>,
        changes: &Changes,
    ) -> Result<Option<Arc<T>>, ClusterError> {
        let mut subscription = lock(&self.0)
            .entry(name.to_owned())
            .or_insert_with(|| Object { subscription: subscribe(), was_read: false })
            .subscription
            .clone();
        let answer = subscription.wait_for(|lookup| !matches!(lookup, Lookup::Pending)).await;
        let result = match answer.as_deref() {
            Ok(Lookup::Present(object)) => Ok(Some(Arc::clone(object))),
            Ok(Lookup::Absent) => Ok(None),
            Ok(Lookup::Failed(error)) => Err(error.clone()),
            Ok(Lookup::Pending) | Err(_) => Err(ClusterError::new("the watch has ended")),
        };
        let is_followed = answer.is_ok_and(|lookup| follows(&lookup));
        if let Some(object) = lock(&self.0).get_mut(name).filter(|object| !object.was_read) {
            object.was_read = true;
            if is_followed {
                changes.follow(subscription, follows);
            }
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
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

        // One to read from, and one for its changes.
        assert_eq!(cluster.secrets.sender("key").receiver_count(), 2);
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
