//! Has the cluster sign a node's certificates.

use std::{error::Error, time::Duration};

use http_body_util::BodyExt;
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequest};
use kube::client::Body;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tracing::info;

use crate::{
    api::{Api, ApiError, parse},
    json::items,
    path,
    retry::Retries,
};

const WATCH_SECONDS: u64 = 300;
/// How long a request that exists is waited for while the API server cannot be asked about it.
const PATIENCE: Duration = Duration::from_secs(300);

/// What a certificate is for, which decides who signs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CertificateUse {
    /// The node's calls to the API server.
    Client,
    /// The node's own HTTPS API.
    Serving,
}

/// Why no certificate was issued. The message has what matters of its sources.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    /// The API server does not know the credentials, or they may not ask. Others may work.
    #[error(transparent)]
    Unauthorized(Box<dyn Error + Send + Sync>),
    /// The request was denied or deleted, or its signer failed. A new one may fare no better.
    #[error("{0}")]
    Denied(String),
    /// The API server did not take the request, or has stopped answering.
    #[error(transparent)]
    Unavailable(Box<dyn Error + Send + Sync>),
}

/// Makes a CertificateSigningRequest, and waits until it is decided, however long that takes.
///
/// `request` is a PKCS #10 request in PEM form, for an elliptic-curve key, with the subject
/// `O=system:nodes, CN=system:node:NAME`. The result is the chain in PEM form, unchecked.
pub(crate) async fn request_certificate(
    client: kube::Client,
    purpose: CertificateUse,
    request: &str,
) -> Result<Vec<u8>, CertificateError> {
    let api = Api(client);
    let (kind, signer, usage) = match purpose {
        CertificateUse::Client => ("client", "kube-apiserver-client-kubelet", "client auth"),
        CertificateUse::Serving => ("serving", "kubelet-serving", "server auth"),
    };
    let object = json!({
        "metadata": {"generateName": "csr-"},
        "spec": {
            "request": ByteString(request.into()),
            "signerName": format!("kubernetes.io/{signer}"),
            "usages": ["digital signature", usage],
        },
    });
    let requests = path::collection::<CertificateSigningRequest>(None);
    let created = parse(&api.create(&requests, &object).await?);
    let Some(name) = created["metadata"]["name"].as_str() else {
        return Err(CertificateError::Unavailable("the API server's reply has no name".into()));
    };
    let name = path::escape(name);
    info!(
        "asked for a {kind} certificate; if nothing approves it, run \
         `kubectl certificate approve {name}`"
    );

    let only_ours = format!("{requests}?fieldSelector=metadata.name%3D{name}");
    let (mut retries, mut last_answer) = (Retries::default(), Instant::now());
    loop {
        // Unlike the object's own version, a list's is fresh enough to watch from.
        match api.get(&only_ours).await {
            Ok(list) => {
                let list = parse(&list);
                if let Some(decision) = decision(&name, &list) {
                    return decision;
                }
                let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
                next_change(&api, &only_ours, version).await;
                last_answer = Instant::now();
            }
            Err(error) if is_unauthorized(&error) || last_answer.elapsed() > PATIENCE => {
                return Err(error.into());
            }
            Err(_) => {}
        }
        retries.pause().await;
    }
}

fn decision(name: &str, list: &Value) -> Option<Result<Vec<u8>, CertificateError>> {
    let denied = |what: &str| Some(Err(CertificateError::Denied(format!("{name} {what}"))));
    let Some(request) = list["items"].as_array()?.first() else { return denied("was deleted") };
    let status = &request["status"];
    for condition in items(&status["conditions"]) {
        let what = match condition["type"].as_str() {
            Some("Denied") => "was denied",
            Some("Failed") => "could not be signed",
            _ => continue,
        };
        let message = condition["message"].as_str().unwrap_or_default().escape_debug().to_string();
        return denied(&format!("{what}: {message:.300}"));
    }
    let chain = ByteString::deserialize(&status["certificate"]).ok()?.0;
    (!chain.is_empty()).then_some(Ok(chain))
}

/// Returns at the first event of a watch, or when it ends in any way.
async fn next_change(api: &Api, list: &str, version: &str) {
    let from = format!("&resourceVersion={}", path::escape(version));
    let request =
        http::Request::get(format!("{list}&watch=1&timeoutSeconds={WATCH_SECONDS}{from}"));
    let watch = async {
        let response = api.0.send(request.body(Body::empty()).ok()?).await.ok()?;
        response.into_body().frame().await.map(drop)
    };
    let _ended = timeout(Duration::from_secs(WATCH_SECONDS + 10), watch).await;
}

fn is_unauthorized(error: &ApiError) -> bool {
    matches!(error.code, Some(401 | 403))
}

impl From<ApiError> for CertificateError {
    fn from(error: ApiError) -> Self {
        let kind = if is_unauthorized(&error) { Self::Unauthorized } else { Self::Unavailable };
        kind(error.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::{Server, refused};
    use std::mem::discriminant;

    /// The outcome when the request is created, and then listed with each of these answers.
    async fn outcome(lists: Vec<(u16, Value)>) -> Result<Vec<u8>, CertificateError> {
        let (server, mut lists) = (Server::new(), lists.into_iter());
        let mut is_created = false;
        server.answer(move |seen| {
            if seen.line.starts_with("POST") {
                assert!(!std::mem::replace(&mut is_created, true), "a second request");
                (201, json!({"metadata": {"name": "csr-1"}}))
            } else if seen.line.contains("watch=1") {
                (200, json!({"type": "MODIFIED"}))
            } else {
                lists.next().unwrap_or_else(|| refused(503, "ServiceUnavailable", "away"))
            }
        });
        request_certificate(server.api().0, CertificateUse::Client, "request").await
    }

    fn listed(status: Value) -> (u16, Value) {
        (200, json!({"metadata": {"resourceVersion": "1"}, "items": [{"status": status}]}))
    }

    #[tokio::test(start_paused = true)]
    async fn one_request_outlasts_an_outage_and_a_page_from_a_proxy() {
        let lists = vec![
            listed(json!({})),
            refused(500, "InternalError", "etcd"),
            (200, json!("a page")),
            listed(json!({"conditions": [{"type": "Approved"}]})),
            listed(json!({"certificate": ByteString("chain".into())})),
        ];
        assert_eq!(outcome(lists).await.unwrap(), b"chain");
    }

    #[tokio::test(start_paused = true)]
    async fn each_end_without_a_certificate_says_why() {
        use CertificateError::*;
        let denied = listed(json!({"conditions": [{"type": "Denied", "message": "no\nway"}]}));
        for (list, expected) in [
            (denied, Denied("csr-1 was denied: no\\nway".into())),
            ((200, json!({"items": []})), Denied("csr-1 was deleted".into())),
            (refused(401, "Unauthorized", "who"), Unauthorized("who".into())),
            (listed(json!({})), Unavailable("away".into())),
        ] {
            let error = outcome(vec![list]).await.unwrap_err();
            assert_eq!(discriminant(&error), discriminant(&expected));
            assert_eq!(error.to_string(), expected.to_string());
            assert_eq!(error.source().is_some(), !matches!(error, Denied(_)));
        }
    }
}
