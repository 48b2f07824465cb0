//! `--owners`: each message with the chains of its pods.

use std::time::Duration;

use pod_source::{PodUpdate, Updates};
use resource_watch::{Owner, OwnerChains};
use tokio::{sync::mpsc, task::JoinSet, time::timeout};

/// The longest that a message waits for its owners.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Message {
    pub(super) update: PodUpdate,
    /// For each of the update's pods.
    pub(super) owners: Option<Vec<Vec<Owner>>>,
}

pub(super) async fn attach(
    mut updates: Updates,
    chains: Option<OwnerChains>,
    messages: mpsc::Sender<Message>,
) {
    while let Some(update) = updates.recv().await {
        let owners = match &chains {
            Some(chains) => Some(find(chains, &update).await),
            None => None,
        };
        if messages.send(Message { update, owners }).await.is_err() {
            return;
        }
    }
}

async fn find(chains: &OwnerChains, update: &PodUpdate) -> Vec<Vec<Owner>> {
    let mut reads = JoinSet::new();
    for entry in &update.pods {
        let (chains, pod) = (chains.clone(), entry.pod.clone());
        reads.spawn(async move { drop(chains.chain(&pod.metadata).await) });
    }
    let _ = timeout(PATIENCE, async { while reads.join_next().await.is_some() {} }).await;
    // A late answer still serves the next message.
    reads.detach_all();
    update.pods.iter().map(|pod| chains.known(&pod.metadata)).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use pod_source::{Op, Source};
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_server_that_never_answers_shortens_the_chain() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", silent.local_addr().unwrap()).parse().unwrap();
        let chains = OwnerChains::new(kube::Config::new(url).try_into().unwrap());
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "1", "controller": true});
        let pod = json!({"metadata": {"namespace": "shop", "ownerReferences": [owner]}});
        let pod: Pod = serde_json::from_value(pod).unwrap();
        let update = PodUpdate::new(Op::Add, Source::Api, [pod]);
        let found = timeout(PATIENCE * 4, find(&chains, &update)).await.unwrap();
        assert_eq!(Vec::from_iter(found[0].iter().map(Owner::to_string)), ["Job/a"]);
    }
}
