//! The API server, as its administrator. Bodies stay text: decoding them would cost the CPU that
//! the agents are competing for.

use anyhow::{Context, Result};
use http::{Method, Request, header::CONTENT_TYPE};
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::{NODE_NAME, PATIENCE, object::Object};

/// How many requests of a burst are open at once.
pub(super) const PARALLEL: usize = 8;

const NAMESPACE: &str = "/api/v1/namespaces/default";

pub(super) fn path(resource: &str, name: &str) -> String {
    format!("{NAMESPACE}/{resource}/{name}")
}

pub(super) async fn admin_config(lab: &str) -> Result<Config> {
    let file = Kubeconfig::read_from(format!("{lab}/admin.kubeconfig"))?;
    Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
}

pub(super) struct Api(Client);

impl Api {
    pub(super) async fn connect(lab: &str) -> Result<Self> {
        Ok(Self(pod_source::http2_client(admin_config(lab).await?)?))
    }

    pub(super) async fn version(&self) -> Result<String> {
        Ok(self.0.apiserver_version().await?.git_version.trim_start_matches('v').into())
    }

    pub(super) async fn get(&self, path: &str) -> Result<String> {
        self.send(Method::GET, path, "").await
    }

    pub(super) async fn create(&self, resource: &str, body: &str) -> Result<()> {
        self.post(&format!("{NAMESPACE}/{resource}"), body).await
    }

    pub(super) async fn post(&self, path: &str, body: &str) -> Result<()> {
        self.send(Method::POST, path, body).await.map(drop)
    }

    pub(super) fn client(&self) -> Client {
        self.0.clone()
    }

    pub(super) async fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.send(Method::PATCH, path, &patch.to_string()).await.map(drop)
    }

    pub(super) async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, "").await.map(drop)
    }

    pub(super) async fn force_delete_pods(&self) -> Result<()> {
        self.delete(&format!("{NAMESPACE}/pods?gracePeriodSeconds=0")).await
    }

    pub(super) async fn watch_pods(&self) -> Result<Body> {
        // With no version, the server waits for its cache to reach etcd's, and may give up.
        let query = "watch=true&resourceVersion=0&timeoutSeconds=86400";
        let request = Request::get(format!("{NAMESPACE}/pods?{query}"));
        Ok(self.0.send(request.body(Body::empty())?).await?.into_body())
    }

    pub(super) async fn has_ready_node(&self) -> Result<bool> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Object>,
        }
        let text =
            self.get(&format!("/api/v1/nodes?fieldSelector=metadata.name={NODE_NAME}")).await?;
        Ok(serde_json::from_str::<List>(&text)?.items.iter().any(Object::is_ready))
    }

    async fn send(&self, method: Method, path: &str, body: &str) -> Result<String> {
        let media = match method {
            Method::PATCH => "application/strategic-merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder().method(&method).uri(path).header(CONTENT_TYPE, media);
        let reply = timeout(PATIENCE, self.0.request_text(request.body(body.into())?)).await;
        let what = || format!("{method} {path}");
        reply.with_context(what)?.with_context(what)
    }
}
