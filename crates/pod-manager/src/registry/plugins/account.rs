//! What a plugin is told of the pod that it gives a login for.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::{PodExt, text};
use podwright_volumes::token_request;
use serde_json::{Value, json};

use super::error::Error;
use crate::{
    Cluster,
    registry::login::{Coordinates, Holder},
};

const TOKEN_SECONDS: i64 = 600;

/// How a [`CredentialProvider`](super::CredentialProvider) uses service accounts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenAttributes {
    /// The audience of the tokens.
    pub audience: String,
    /// Whether an answer is for one pod and its token's life, and not for all pods of the account.
    pub is_cached_per_token: bool,
    /// Whether the plugin is passed over for a pod without an account, such as a static one.
    pub requires_account: bool,
    /// The plugin is passed over unless the account has all these annotations, and is given them.
    pub required_annotations: Vec<String>,
    /// It is given these too, if the account has them.
    pub optional_annotations: Vec<String>,
}

impl TokenAttributes {
    /// For pods with an account, whose answers are not shared.
    pub fn new(audience: impl Into<String>) -> Self {
        Self {
            audience: audience.into(),
            is_cached_per_token: true,
            requires_account: true,
            required_annotations: Vec::new(),
            optional_annotations: Vec::new(),
        }
    }
}

/// On whose behalf a plugin is asked. By default, the node's.
#[derive(Default)]
pub(super) struct Caller<'a> {
    /// Callers share answers only if this is the same.
    pub(super) scope: String,
    pub(super) holder: Holder,
    audience: Option<&'a str>,
    annotations: BTreeMap<String, String>,
}

impl<'a> Caller<'a> {
    /// `None` if the plugin is not for this pod.
    pub(super) async fn of(
        pod: &Pod,
        attributes: Option<&'a TokenAttributes>,
        cluster: &dyn Cluster,
    ) -> Result<Option<Self>, Error> {
        let Some(attributes) = attributes else { return Ok(Some(Self::default())) };
        let name = text(&pod.spec().service_account_name);
        if name.is_empty() {
            return Ok((!attributes.requires_account).then(Self::default));
        }
        let account = cluster.service_account(pod.namespace(), name).await;
        let account = account.map_err(Error::Account)?.metadata;
        let holder = Holder::ServiceAccount(Coordinates::new(pod.namespace(), name, &account));
        let TokenAttributes { required_annotations: required, optional_annotations, .. } =
            attributes;
        let mut annotations = account.annotations.unwrap_or_default();
        annotations.retain(|key, _| required.contains(key) || optional_annotations.contains(key));
        if !required.iter().all(|key| annotations.contains_key(key)) {
            return Ok(None);
        }
        let pod_uid = pod.metadata.uid.as_ref().filter(|_| attributes.is_cached_per_token);
        let scope = json!([pod.namespace(), name, account.uid, pod_uid, annotations]).to_string();
        Ok(Some(Self { scope, holder, audience: Some(&attributes.audience), annotations }))
    }

    /// Adds a new token to the request, if there is to be one, and says how long it lasts.
    pub(super) async fn introduce(
        &self,
        request: &mut Value,
        pod: &Pod,
        cluster: &dyn Cluster,
    ) -> Result<Option<Duration>, Error> {
        let Some(audience) = self.audience else { return Ok(None) };
        let wanted = token_request(pod, vec![audience.into()], TOKEN_SECONDS);
        let account = text(&pod.spec().service_account_name);
        let token = cluster.token(pod.namespace(), account, wanted).await.map_err(Error::Token)?;
        request["serviceAccountToken"] = token.value.into();
        request["serviceAccountAnnotations"] = json!(self.annotations);
        let life = token.expires_at.duration_since(SystemTime::now()).unwrap_or_default();
        // A pull takes time.
        Ok(Some(life.mul_f32(0.8)))
    }
}
