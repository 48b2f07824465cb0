//! The cluster as the manager sees it: the real one or, while restored pods run, the copy.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{
        ClusterTrustBundleProjection, ConfigMap, Node, PersistentVolume, PersistentVolumeClaim,
        Pod, Secret, Service, ServiceAccount,
    },
    node::v1::RuntimeClass,
};
use pod_manager::{Cluster, ClusterError, Lookup, Subscription, Token, async_trait};
use podwright_core::sync::lock;
use tokio::sync::watch;

use super::{
    need::{audience, file, token_file},
    saved::Saved,
    store::Store,
};

pub(super) struct Fallback {
    pub(super) real: Arc<dyn Cluster>,
    pub(super) store: Store,
    saved: Mutex<Option<Saved>>,
    has_listed: AtomicBool,
}

impl Fallback {
    pub(super) fn new(real: Arc<dyn Cluster>, store: Store) -> Self {
        Self { real, store, saved: Mutex::default(), has_listed: AtomicBool::new(false) }
    }

    pub(super) fn answer_from(&self, saved: Saved) {
        *lock(&self.saved) = Some(saved);
    }

    /// The API server has listed the pods. Returns whether a copy was in force.
    pub(super) fn go_online(&self) -> bool {
        self.has_listed.store(true, Relaxed);
        lock(&self.saved).take().is_some()
    }

    fn saved<T>(&self, pick: impl FnOnce(&Saved) -> Option<T>) -> Option<T> {
        lock(&self.saved).as_ref().and_then(pick)
    }
}

#[async_trait]
impl Cluster for Fallback {
    fn is_offline(&self) -> bool {
        !self.has_listed.load(Relaxed)
    }

    fn node(&self) -> Subscription<Node> {
        or_saved(self.real.node(), self.saved(|saved| saved.node.clone()).map(Some))
    }

    fn services(&self) -> Subscription<Vec<Arc<Service>>> {
        let saved = self.saved(|saved| saved.services.clone());
        or_saved(self.real.services(), saved.map(|all| Some(Arc::new(all))))
    }

    fn config_map(&self, namespace: &str, name: &str) -> Subscription<ConfigMap> {
        let saved =
            self.saved(|it| it.config_maps.get(&file("configmap", &[namespace, name])).cloned());
        or_saved(self.real.config_map(namespace, name), saved)
    }

    fn secret(&self, namespace: &str, name: &str) -> Subscription<Secret> {
        let saved = self.saved(|it| it.secrets.get(&file("secret", &[namespace, name])).cloned());
        or_saved(self.real.secret(namespace, name), saved)
    }

    async fn token(
        &self,
        namespace: &str,
        account: &str,
        request: TokenRequestSpec,
    ) -> Result<Token, ClusterError> {
        let (file, audience) = (token_file(&request), audience(&request));
        if let Some(value) = self.saved(|saved| saved.tokens.get(&file).cloned()) {
            return Ok(Token::restored(value));
        }
        let token = self.real.token(namespace, account, request).await?;
        // One for the API server is of no use while that is away, so a newer one is not worth a write.
        if !audience.is_empty() || !self.store.has(&file) {
            self.store.put(file, &token.value);
        }
        Ok(token)
    }

    async fn claim(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<PersistentVolumeClaim, ClusterError> {
        match self.saved(|it| Some(it.claims.get(&file("claim", &[namespace, name]))?.0.clone())) {
            Some(claim) => Ok(claim),
            None => self.real.claim(namespace, name).await,
        }
    }

    async fn volume(&self, name: &str) -> Result<PersistentVolume, ClusterError> {
        let saved = self.saved(|saved| {
            let mut volumes = saved.claims.values().map(|both| &both.1);
            volumes.find(|volume| volume.metadata.name.as_deref() == Some(name)).cloned()
        });
        match saved {
            Some(volume) => Ok(volume),
            None => self.real.volume(name).await,
        }
    }

    async fn service_account(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<ServiceAccount, ClusterError> {
        self.real.service_account(namespace, name).await
    }

    fn trust_anchors(&self, projection: &ClusterTrustBundleProjection) -> Subscription<String> {
        self.real.trust_anchors(projection)
    }

    fn pod_certificate(
        &self,
        pod: &Pod,
        request: &pod_manager::CertificateRequest,
    ) -> Subscription<pod_manager::PodCertificate> {
        self.real.pod_certificate(pod, request)
    }

    async fn runtime_class(&self, name: &str) -> Result<RuntimeClass, ClusterError> {
        match self.saved(|it| it.runtime_classes.get(&file("runtimeclass", &[name])).cloned()) {
            Some(class) => Ok(*class),
            None => self.real.runtime_class(name).await,
        }
    }
}

/// What the API server has said of an object: that it is this, or that it does not exist.
pub(super) fn answer<T>(real: &mut Subscription<T>) -> Option<Option<Arc<T>>> {
    match &*real.borrow_and_update() {
        Lookup::Present(object) => Some(Some(object.clone())),
        Lookup::Absent => Some(None),
        Lookup::Pending | Lookup::Failed(_) => None,
    }
}

/// Shows what was saved until the API server has answered.
fn or_saved<T: Send + Sync + 'static>(
    real: Subscription<T>,
    saved: Option<Option<Arc<T>>>,
) -> Subscription<T> {
    let lookup = |object: Option<Arc<T>>| object.map_or(Lookup::Absent, Lookup::Present);
    let mut followed = real.clone();
    let Some(saved) = saved.filter(|_| answer(&mut followed).is_none()) else { return real };
    let (sender, subscription) = watch::channel(lookup(saved));
    tokio::spawn(async move {
        loop {
            tokio::select! {
                Ok(()) = followed.changed() => if let Some(object) = answer(&mut followed) {
                    sender.send_replace(lookup(object));
                },
                () = sender.closed() => return,
            }
        }
    });
    subscription
}
