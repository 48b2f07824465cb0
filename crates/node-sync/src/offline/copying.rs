//! One task for each thing that a pod needs, which keeps its file up to date.
//!
//! They do not go by what the manager reads: for a pod that it has adopted, that may be nothing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{ConfigMap, Node, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use pod_manager::{Cluster, Subscription};
use pod_source::PodEntry;
use podwright_core::backoff::Backoff;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    cluster::{Fallback, answer},
    need::{self, Key, Need},
};

/// The token that the manager asks for is kept on its way, which saves a request.
const TOKEN_WAIT: Duration = Duration::from_secs(2);
const READ_BACKOFF: Backoff = Backoff::from_secs(1, 60);

#[derive(Default)]
pub(super) struct Copying(BTreeMap<Key, AbortOnDropHandle<()>>);

impl Copying {
    /// Keeps these pods and what they need, and nothing else.
    pub(super) fn adjust(&mut self, pods: &BTreeMap<String, PodEntry>, cluster: &Arc<Fallback>) {
        let mut needs = BTreeMap::new();
        pods.values().for_each(|pod| need::add_all(pod, &mut needs));
        let of_pods = pods.keys().map(|uid| need::file("pod", &[uid]));
        cluster.store.keep_only(needs.values().map(Need::file).chain(of_pods).collect());
        self.0.retain(|key, _| needs.contains_key(key));
        for (key, need) in needs {
            let start = || AbortOnDropHandle::new(tokio::spawn(copy(need, cluster.clone())));
            self.0.entry(key).or_insert_with(start);
        }
    }
}

async fn copy(need: Need, cluster: Arc<Fallback>) {
    let (real, store, file) = (&cluster.real, &cluster.store, || need.file());
    match &need {
        Need::Node => follow(real.node(), |node| store.put(file(), &node.map(for_admission))).await,
        Need::Services { namespace } => {
            follow(real.services(), |all| {
                let all = all.into_iter().flatten();
                let here = all.filter(|it| it.metadata.namespace.as_ref() == Some(namespace));
                let by_name: BTreeMap<_, _> = here.map(|it| (&it.metadata.name, it)).collect();
                store.put(file(), &Vec::from_iter(by_name.values()));
            })
            .await;
        }
        Need::ConfigMap { namespace, name } => {
            let bare =
                |it: &ConfigMap| ConfigMap { metadata: only_name(&it.metadata), ..it.clone() };
            follow(real.config_map(namespace, name), |it| store.put(file(), &it.map(bare))).await;
        }
        Need::Secret { namespace, name } => {
            let bare = |it: &Secret| Secret { metadata: only_name(&it.metadata), ..it.clone() };
            follow(real.secret(namespace, name), |it| store.put(file(), &it.map(bare))).await;
        }
        Need::Claim { .. } | Need::RuntimeClass(_) | Need::Token { .. } => {
            let mut failures = 0;
            // The manager reads the same, and reports a failure. Boxed, for the sake of the others' size.
            while Box::pin(read_once(&need, &cluster)).await.is_none() {
                failures += 1;
                sleep(READ_BACKOFF.after(failures)).await;
            }
        }
    }
}

async fn follow<T>(mut subscription: Subscription<T>, keep: impl Fn(Option<&T>)) {
    loop {
        if let Some(object) = answer(&mut subscription) {
            keep(object.as_deref());
        }
        if subscription.changed().await.is_err() {
            return;
        }
    }
}

async fn read_once(need: &Need, cluster: &Fallback) -> Option<()> {
    let (real, store, file) = (&cluster.real, &cluster.store, need.file());
    match need {
        Need::Claim { namespace, name } => {
            let mut claim = real.claim(namespace, name).await.ok()?;
            claim.status.as_ref().filter(|status| status.phase.as_deref() == Some("Bound"))?;
            let mut volume = real.volume(claim.spec.as_ref()?.volume_name.as_ref()?).await.ok()?;
            (claim.metadata.managed_fields, volume.metadata.managed_fields) = (None, None);
            store.put(file, &(claim, volume));
        }
        Need::RuntimeClass(name) => {
            let handler = real.runtime_class(name).await.ok()?.handler;
            store.put(file, &json!({"metadata": {"name": name}, "handler": handler}));
        }
        Need::Token { namespace, account, request } => {
            sleep(TOKEN_WAIT).await;
            if !store.has(&file) {
                cluster.token(namespace, account, *request.clone()).await.ok()?;
            }
        }
        _ => {}
    }
    Some(())
}

/// Without what changes at each heartbeat.
fn for_admission(node: &Node) -> Value {
    json!({
        "metadata": {"name": node.metadata.name, "labels": node.metadata.labels},
        "spec": {"taints": node.spec.as_ref().map(|spec| &spec.taints)},
        "status": {"allocatable": node.status.as_ref().map(|status| &status.allocatable)},
    })
}

fn only_name(metadata: &ObjectMeta) -> ObjectMeta {
    ObjectMeta { name: metadata.name.clone(), ..ObjectMeta::default() }
}
