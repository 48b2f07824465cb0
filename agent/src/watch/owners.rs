//! `--owners`: the chains of a message's pods.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use resource_watch::{Owner, OwnerChains};
use tokio::{task::JoinSet, time::timeout};

/// The longest that a message waits for its owners.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn find(chains: &OwnerChains, pods: Vec<ObjectMeta>) -> Vec<Vec<Owner>> {
    let mut reads = JoinSet::new();
    for pod in &pods {
        let (chains, pod) = (chains.clone(), pod.clone());
        reads.spawn(async move { drop(chains.chain(&pod).await) });
    }
    let _ = timeout(PATIENCE, async { while reads.join_next().await.is_some() {} }).await;
    // A late answer still serves the next message.
    reads.detach_all();
    pods.iter().map(|pod| chains.known(pod)).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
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
        let found = timeout(PATIENCE * 4, find(&chains, vec![pod.metadata])).await.unwrap();
        assert_eq!(Vec::from_iter(found[0].iter().map(Owner::to_string)), ["Job/a"]);
    }
}
