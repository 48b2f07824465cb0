//! Reads ResourceClaims and deletes ResourceSlices, for dynamic resource allocation.

use async_trait::async_trait;
use pod_manager::resources::claims::{ApiFailure, ResourceApi, ResourceClaim, Slices};

use crate::{
    api::{Api, ApiError},
    path::escape,
};

const GROUP: &str = "/apis/resource.k8s.io/v1";

/// One node's access to `resource.k8s.io/v1`. Each call is one request: nothing is cached.
pub struct DraClient {
    api: Api,
    node: String,
}

impl DraClient {
    /// For the node of this name, whose own credentials are enough.
    pub fn new(client: kube::Client, node: impl Into<String>) -> Self {
        Self { api: Api(client), node: node.into() }
    }
}

#[async_trait]
impl ResourceApi for DraClient {
    async fn claim(&self, namespace: &str, name: &str) -> Result<ResourceClaim, ApiFailure> {
        let (namespace, name) = (escape(namespace), escape(name));
        let path = format!("{GROUP}/namespaces/{namespace}/resourceclaims/{name}");
        let reply = self.api.get(&path).await.map_err(failure)?;
        serde_json::from_str(&reply).map_err(|error| ApiFailure::Unknown(error.into()))
    }

    async fn delete_slices(&self, which: &Slices) -> Result<(), ApiFailure> {
        let mut terms = vec![format!("spec.nodeName={}", self.node)];
        match which {
            Slices::Of(driver) => terms.push(format!("spec.driver={driver}")),
            Slices::AllBut(spared) => {
                terms.extend(spared.iter().map(|driver| format!("spec.driver!={driver}")));
            }
        }
        let path = format!("{GROUP}/resourceslices?fieldSelector={}", escape(&terms.join(",")));
        match self.api.delete_collection(&path).await {
            // An API server from before DRA has no slices, and may not let a node ask either.
            Err(error) if error.code == Some(404) => Ok(()),
            Err(error) if error.is_forbidden() && *which == Slices::AllBut(Vec::new()) => Ok(()),
            reply => reply.map(drop).map_err(failure),
        }
    }
}

/// A node may read only the claims of its pods, so one whose pod has gone is forbidden.
fn failure(error: ApiError) -> ApiFailure {
    let is_denied = error.is_not_found() || error.is_forbidden();
    if is_denied { ApiFailure::Denied(error.into()) } else { ApiFailure::Unknown(error.into()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fake::{Server, refused};

    #[tokio::test(start_paused = true)]
    async fn only_this_nodes_slices_are_deleted_and_a_cluster_without_dra_is_no_error() {
        let server = Server::new();
        let client = DraClient { api: server.api(), node: "n".into() };
        let (one, unused) = (Slices::Of("a.io".into()), Slices::AllBut(Vec::new()));
        client.delete_slices(&one).await.unwrap();
        client.delete_slices(&Slices::AllBut(vec!["a".into(), "b".into()])).await.unwrap();
        let seen = server.seen().await;
        let selectors = seen.iter().map(|it| it.line.split_once("?fieldSelector=").unwrap().1);
        assert_eq!(
            Vec::from_iter(selectors),
            [
                "spec.nodeName%3Dn%2Cspec.driver%3Da.io",
                "spec.nodeName%3Dn%2Cspec.driver%21%3Da%2Cspec.driver%21%3Db"
            ]
        );

        for (code, expected) in [(404, [true, true]), (403, [false, true]), (500, [false, false])] {
            server.answer(move |_| refused(code, "", ""));
            let outcomes = [client.delete_slices(&one).await, client.delete_slices(&unused).await];
            assert_eq!(outcomes.map(|it| it.is_ok()), expected, "{code}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_claim_is_absent_only_if_the_api_server_says_so() {
        let server = Server::new();
        let client = DraClient { api: server.api(), node: "n".into() };
        for (answer, is_denied) in [
            (refused(404, "NotFound", ""), true),
            (refused(403, "Forbidden", ""), true),
            (refused(404, "", "a proxy's page"), false),
            ((200, json!({})), false),
        ] {
            server.answer(move |_| answer.clone());
            let failure = client.claim("ns", "gpu").await.unwrap_err();
            assert_eq!(matches!(failure, ApiFailure::Denied(_)), is_denied, "{failure}");
        }
    }
}
