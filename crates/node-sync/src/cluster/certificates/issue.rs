//! Gets a pod its certificate, and a new one with a new key whenever the signer says that it is time.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::StreamExt;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Node, Pod, ServiceAccount},
    jiff::Timestamp,
};
use kube::core::ApiResource;
use pod_manager::{CertificateRequest, ClusterError, Lookup, PodCertificate, Subscription};
use podwright_core::{
    backoff::Backoff,
    pod::{PodExt, text},
};
use resource_watch::{Query, Watch};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{certificates, key::Key, served, to_pem};
use crate::{
    api::{Api, ApiError},
    cluster::{
        decode, once_caught_up,
        shared::{only_object, states},
    },
    json::items,
    path,
};

/// For this long, the pod's volumes wait for the first certificate in silence.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often the wall clock is looked at, which runs on while the machine is suspended. It is also
/// the least time between two certificates, whatever that clock says.
const PERIOD: Duration = Duration::from_secs(300);
const AFTER_FAILURE: Backoff = Backoff::from_secs(1, 60);
const AFTER_DENIAL: Backoff = Backoff::from_secs(60, 1800);

pub(in crate::cluster) fn subscribe(
    api: &Api,
    node: &str,
    pod: &Pod,
    request: &CertificateRequest,
) -> Subscription<PodCertificate> {
    let (shown, subscription) = watch::channel(Lookup::Pending);
    let issuer = Issuer {
        api: api.clone(),
        node: node.into(),
        namespace: pod.namespace().into(),
        pod: pod.name().into(),
        pod_uid: pod.uid().into(),
        account: text(&pod.spec().service_account_name).into(),
        request: request.clone(),
    };
    tokio::spawn(async move {
        tokio::select! {
            () = shown.closed() => {}
            () = issuer.run(&shown) => {}
        }
    });
    subscription
}

struct Issuer {
    api: Api,
    node: String,
    namespace: String,
    pod: String,
    pod_uid: String,
    account: String,
    request: CertificateRequest,
}

struct Issued {
    certificate: PodCertificate,
    not_before: SystemTime,
    refresh_at: SystemTime,
    not_after: SystemTime,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error("cannot make a key: {0}")]
    Key(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("PodCertificateRequest {name} {what}")]
    Denied { name: String, what: String },
}

impl Issuer {
    async fn run(&self, shown: &watch::Sender<Lookup<PodCertificate>>) {
        let (mut good_until, mut failures) = (SystemTime::UNIX_EPOCH, 0_u32);
        loop {
            let report = move |why: String| match good_until > SystemTime::now() {
                true => {
                    tracing::warn!(self.namespace, self.pod, why, "keeping an old pod certificate")
                }
                false => drop(shown.send_replace(Lookup::Failed(ClusterError::new(why)))),
            };
            let (mut issue, mut patience) = (Box::pin(self.issue()), PATIENCE);
            let outcome = loop {
                match timeout(patience, &mut issue).await {
                    Ok(outcome) => break outcome,
                    Err(_) => {
                        report(format!("waiting for the signer {}", self.request.signer_name))
                    }
                }
                patience = PERIOD;
            };
            drop(issue);
            match outcome {
                Ok(Issued { certificate, not_before, refresh_at, not_after }) => {
                    shown.send_replace(Lookup::Present(Arc::new(certificate)));
                    (good_until, failures) = (not_after, 0);
                    until_due(not_before, refresh_at).await;
                }
                Err(error) => {
                    report(error.to_string());
                    failures = failures.saturating_add(1);
                    let is_denied = matches!(error, Error::Denied { .. });
                    sleep(if is_denied { AFTER_DENIAL } else { AFTER_FAILURE }.after(failures))
                        .await;
                }
            }
        }
    }

    async fn issue(&self) -> Result<Issued, Error> {
        let kind = served(&self.api, "PodCertificateRequest").await?;
        let account = path::object::<ServiceAccount>(Some(&self.namespace), &self.account);
        let spec = json!({
            "signerName": self.request.signer_name,
            "maxExpirationSeconds": self.request.max_expiration_seconds,
            "unverifiedUserAnnotations": self.request.user_annotations,
            "podName": self.pod,
            "podUID": self.pod_uid,
            "serviceAccountName": self.account,
            "serviceAccountUID": self.uid_of(&account).await?,
            "nodeName": self.node,
            "nodeUID": self.uid_of(&path::object::<Node>(None, &self.node)).await?,
        });
        let key = Key::generate(&self.request.key_type, &self.pod_uid).await.map_err(Error::Key)?;
        let name = self.create(&kind, spec, &key).await?;

        // A node may watch only its own.
        let query = Query::all().namespace(&self.namespace).name(&name).streaming(false);
        let query = query.field("spec.nodeName", &self.node);
        let status = |json: &str| Ok(serde_json::from_str::<Value>(json)?["status"].take());
        let watch = Watch::with_decoder(self.api.0.clone(), &kind, query, status);
        let mut states = pin!(states(watch, only_object));
        let what = loop {
            match states.next().await {
                Some(Lookup::Present(status)) => match decision(&status, &key) {
                    Some(Ok(issued)) => return Ok(issued),
                    Some(Err(what)) => break what,
                    None => {}
                },
                Some(Lookup::Failed(error)) => return Err(error.into()),
                // The controller manager deletes those that are half an hour old.
                _ => return Err(ClusterError::new(format!("{name} was deleted unanswered")).into()),
            }
        };
        Err(Error::Denied { name, what })
    }

    async fn uid_of(&self, path: &str) -> Result<Value, ClusterError> {
        let reply = once_caught_up(&|| self.api.get(path), ApiError::is_forbidden).await?;
        Ok(decode::<Value>(&reply)?["metadata"]["uid"].clone())
    }

    /// Returns the request's name.
    async fn create(&self, kind: &ApiResource, spec: Value, key: &Key) -> Result<String, Error> {
        let namespace = path::escape(&self.namespace);
        let path = format!("/apis/{}/namespaces/{namespace}/{}", kind.api_version, kind.plural);
        let owner =
            json!({"apiVersion": "v1", "kind": "Pod", "name": self.pod, "uid": self.pod_uid});
        let with = |fields: &[(&str, &Vec<u8>)]| {
            let metadata = json!({"generateName": "req-", "ownerReferences": [owner]});
            let mut request = json!({"metadata": metadata, "spec": spec});
            for &(field, der) in fields {
                request["spec"][field] = json!(ByteString(der.clone()));
            }
            request
        };
        let newer = with(&[("stubPKCS10Request", &key.stub_request)]);
        let older = with(&[("pkixPublicKey", &key.public), ("proofOfPossession", &key.proof)]);
        // The form changed within v1beta1, so only a refusal tells which one is wanted.
        let create = || {
            let (api, path, older) = (self.api.clone(), path.clone(), older.clone());
            let first = api.create(&path, &newer);
            let may_be_older = kind.version != "v1";
            Box::pin(async move {
                match first.await {
                    Err(error) if may_be_older && error.is_invalid() => {
                        api.create(&path, &older).await
                    }
                    reply => reply,
                }
            }) as _
        };
        let created: Value = decode(&once_caught_up(&create, ApiError::is_forbidden).await?)?;
        let name = created["metadata"]["name"].as_str().map(String::from);
        Ok(name.ok_or_else(|| ClusterError::new("the API server's reply has no name"))?)
    }
}

/// The certificate or what became of the request, once the signer has answered.
fn decision(status: &Value, key: &Key) -> Option<Result<Issued, String>> {
    let issued = || {
        let time = |field| Some(status.get(field)?.as_str()?.parse::<Timestamp>().ok()?.into());
        let chain = certificates(status["certificateChain"].as_str()?).ok()?.concat();
        let key = to_pem("PRIVATE KEY", &key.private);
        Some(Issued {
            certificate: (!chain.is_empty()).then_some(PodCertificate { key, chain })?,
            not_before: time("notBefore")?,
            refresh_at: time("beginRefreshAt")?,
            not_after: time("notAfter")?,
        })
    };
    items(&status["conditions"]).iter().find_map(|condition| {
        let what = match condition["type"].as_str()? {
            "Issued" => return Some(issued().ok_or_else(|| "has no certificate".into())),
            "Denied" => "was denied",
            "Failed" => "could not be signed",
            _ => return None,
        };
        let [reason, message] = ["reason", "message"]
            .map(|field| condition[field].as_str().unwrap_or_default().escape_debug().to_string());
        Some(Err(format!("{what}: {reason:.100}: {message:.300}")))
    })
}

/// By whichever clock gets there first, so that a wrong one cannot let the certificate expire. The
/// jitter keeps the pods of one rollout from asking together.
async fn until_due(not_before: SystemTime, refresh_at: SystemTime) {
    let (began, age) = (Instant::now(), refresh_at.duration_since(not_before).unwrap_or_default());
    loop {
        sleep(PERIOD).await;
        if SystemTime::now() + PERIOD >= refresh_at || began.elapsed() + PERIOD >= age {
            return sleep(PERIOD.mul_f32(fastrand::f32())).await;
        }
    }
}
