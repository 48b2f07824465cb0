//! Changing the cluster for a hook.

mod operation;

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use http::{Method, Request, header::CONTENT_TYPE};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use podwright_core::text::printable;
use serde_json::{Value, json, value::to_raw_value};
use tokio::time::{sleep, timeout};

pub(super) use self::operation::parse;
use self::operation::{Action, IfExists, Operation};
use super::{
    jq::FilterError,
    kinds::{self, DiscoveryError, Found, KindName},
    object::Object,
};
use crate::lock;

/// An API server gives admission webhooks up to 34 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
/// For an object that changes between our read and our write.
const ATTEMPTS: u32 = 5;
const DELETION_SECONDS: u32 = 20;
const JSON: &str = "application/json";

#[derive(Debug, thiserror::Error)]
#[error("{failed} of its operations failed; the first, on {subject}: {source}")]
pub(super) struct PatchError {
    failed: usize,
    subject: String,
    source: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    #[error("the API server has no such kind")]
    NoSuchKind,
    #[error("it needs a namespace")]
    NoNamespace,
    #[error("{code} {reason}: {message}")]
    Refused { code: u16, reason: String, message: String },
    #[error(transparent)]
    Connection(Box<kube::Error>),
    #[error("no answer within {REQUEST_TIMEOUT:?}")]
    Timeout,
    #[error("it is still there after {DELETION_SECONDS} s")]
    Lingers,
    #[error("its jqFilter: {0}")]
    Filter(#[from] FilterError),
    #[error("its jqFilter must give one object")]
    NotAnObject,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Request(#[from] http::Error),
}

impl Cause {
    fn is(&self, expected: &str) -> bool {
        matches!(self, Self::Refused { reason, .. } if reason == expected)
    }
}

pub(super) struct Patcher {
    client: kube::Client,
    kinds: Mutex<BTreeMap<KindName, Found>>,
}

impl Patcher {
    pub(super) fn new(client: kube::Client) -> Self {
        Self { client, kinds: Mutex::default() }
    }

    /// In order. As in shell-operator, one that fails does not keep the rest from being tried.
    pub(super) async fn apply(
        &self,
        operations: &[Operation],
        has_hook_failed: bool,
    ) -> Result<(), Box<PatchError>> {
        let mut first = None;
        for operation in operations.iter().filter(|it| !has_hook_failed || it.ignores_hook_error) {
            let Err(source) = self.carry_out(operation).await else { continue };
            // Its CRD may have changed.
            lock(&self.kinds).remove(&operation.kind);
            let Operation { kind, namespace, name, .. } = operation;
            let key = resource_watch::Key::new(namespace.as_deref().unwrap_or_default(), name);
            let subject = printable(&format!("{} {key}", kind.name));
            first.get_or_insert(PatchError { failed: 0, subject, source }).failed += 1;
        }
        first.map_or(Ok(()), |error| Err(error.into()))
    }

    async fn carry_out(&self, operation: &Operation) -> Result<(), Cause> {
        let target = self.locate(operation).await?;
        let outcome = match &operation.action {
            Action::Create(object, if_exists) => return target.create(object, if_exists).await,
            Action::Delete { propagation } => target.delete(propagation).await,
            Action::Patch { media_type, patch } => {
                target.call(Method::PATCH, &target.written, media_type, patch).await.map(drop)
            }
            Action::Filter(filter) => {
                let edit = |present: Value| async move {
                    let result =
                        filter.apply(&Object::Json(to_raw_value(&present)?.into())).await?;
                    let wanted: Value = serde_json::from_str(result.get())?;
                    wanted.is_object().then_some(wanted).ok_or(Cause::NotAnObject)
                };
                target.update(edit).await
            }
        };
        let may_be_missing =
            operation.ignores_missing_object || matches!(operation.action, Action::Delete { .. });
        outcome.or_else(
            |cause| if may_be_missing && cause.is("NotFound") { Ok(()) } else { Err(cause) },
        )
    }

    async fn locate(&self, operation: &Operation) -> Result<Target<'_>, Cause> {
        let Operation { kind, namespace, name, subresource, .. } = operation;
        let known = lock(&self.kinds).get(kind).cloned();
        let found = match known {
            Some(found) => found,
            None => kinds::find(&self.client, kind).await?.ok_or(Cause::NoSuchKind)?,
        };
        lock(&self.kinds).insert(kind.clone(), found.clone());
        let part = |text: &str| format!("/{}", utf8_percent_encode(text, NON_ALPHANUMERIC));
        let scope = match namespace {
            _ if !found.is_namespaced => String::new(),
            Some(namespace) => format!("/namespaces{}", part(namespace)),
            None => return Err(Cause::NoNamespace),
        };
        let collection = format!("{}{scope}{}", found.root, part(&found.resource.resource));
        let object = format!("{collection}{}", part(name));
        let written = format!("{object}{}", subresource.as_deref().map(part).unwrap_or_default());
        let is_secret = found.resource.resource == "secrets";
        Ok(Target { client: &self.client, collection, object, written, is_secret })
    }
}

/// The paths of one operation.
struct Target<'a> {
    client: &'a kube::Client,
    collection: String,
    object: String,
    /// The object, or its subresource.
    written: String,
    is_secret: bool,
}

impl Target<'_> {
    async fn create(&self, object: &Value, if_exists: &IfExists) -> Result<(), Cause> {
        match (self.call(Method::POST, &self.collection, JSON, object).await, if_exists) {
            (Err(cause), IfExists::Keep) if cause.is("AlreadyExists") => Ok(()),
            (Err(cause), IfExists::Replace) if cause.is("AlreadyExists") => {
                self.update(|mut present: Value| {
                    let mut wanted = object.clone();
                    wanted["metadata"]["resourceVersion"] =
                        present["metadata"]["resourceVersion"].take();
                    std::future::ready(Ok(wanted))
                })
                .await
            }
            (outcome, _) => outcome.map(drop),
        }
    }

    async fn update<F: Future<Output = Result<Value, Cause>>>(
        &self,
        edit: impl Fn(Value) -> F,
    ) -> Result<(), Cause> {
        let mut attempt = 1;
        loop {
            let present = self.read().await?;
            let wanted = edit(present.clone()).await?;
            if wanted == present {
                return Ok(());
            }
            match self.call(Method::PUT, &self.written, JSON, &wanted).await {
                Err(cause) if cause.is("Conflict") && attempt < ATTEMPTS => {
                    // The rival may be this hook on other nodes.
                    sleep(Duration::from_millis(fastrand::u64(..25 << attempt))).await;
                    attempt += 1;
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    /// In the foreground, it waits until the object has gone, or another has taken its name.
    async fn delete(&self, propagation: &str) -> Result<(), Cause> {
        let options = json!({"propagationPolicy": propagation});
        let deleted = self.call(Method::DELETE, &self.written, JSON, &options).await?;
        if propagation != "Foreground" {
            return Ok(());
        }
        for _ in 0..DELETION_SECONDS {
            sleep(Duration::from_secs(1)).await;
            if self.read().await?["metadata"]["uid"] != deleted["metadata"]["uid"] {
                return Ok(());
            }
        }
        Err(Cause::Lingers)
    }

    async fn read(&self) -> Result<Value, Cause> {
        self.send(Request::get(&self.object).body(Vec::new())?).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        media_type: &str,
        body: &Value,
    ) -> Result<Value, Cause> {
        let request = Request::builder().method(method).header(CONTENT_TYPE, media_type);
        let request = request.uri(format!("{path}?fieldManager=podwright-hook"));
        self.send(request.body(body.to_string().into())?).await
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Value, Cause> {
        match timeout(REQUEST_TIMEOUT, self.client.request_text(request)).await {
            Ok(Ok(reply)) => Ok(serde_json::from_str(&reply)?),
            Ok(Err(kube::Error::Api(status))) => {
                let message = if self.is_secret && !matches!(status.code, 403 | 404 | 409) {
                    "the message may quote the Secret".into()
                } else {
                    printable(&status.message[..status.message.floor_char_boundary(1024)])
                };
                Err(Cause::Refused { code: status.code, reason: status.reason, message })
            }
            Ok(Err(error)) => Err(Cause::Connection(error.into())),
            Err(_) => Err(Cause::Timeout),
        }
    }
}
