//! The secrets and tokens that go with a call. They are held in memory only.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use k8s_openapi::{
    api::core::v1::{Pod, SecretReference},
    jiff::Timestamp,
};
use podwright_core::pod::{PodExt, text};
use serde_json::{Map, json};

use super::api::{CsiApi, TokenRequest};
use crate::{
    error::Error,
    host::Token,
    token::{DEFAULT_SECONDS, refresh_age, token_request},
};

pub(super) type Secrets = BTreeMap<String, String>;

pub(super) async fn secrets(
    api: &dyn CsiApi,
    reference: Option<&SecretReference>,
) -> Result<Secrets, Error> {
    let Some(SecretReference { name, namespace }) = reference else { return Ok(Secrets::new()) };
    let object = format!("secret {}/{}", text(namespace), text(name));
    let secret = api.secret(text(namespace), text(name)).await.map_err(Error::fetch(&object))?;
    let entries =
        secret.data.into_iter().flatten().map(|(key, value)| match String::from_utf8(value.0) {
            Ok(value) => Ok((key, value)),
            Err(_) => Err(Error::Invalid(format!(
                "the key {key:?} of {object} is not UTF-8, as CSI needs"
            ))),
        });
    entries.collect()
}

/// One pod's tokens for one driver, each with the time at which it is due.
#[derive(Default)]
pub(super) struct Tokens(BTreeMap<TokenRequest, (Token, SystemTime)>);

impl Tokens {
    /// The tokens as a driver reads them. One that is due is replaced, unless that fails while it
    /// is still good.
    pub(super) async fn get(
        &mut self,
        api: &dyn CsiApi,
        pod: &Pod,
        requests: &[TokenRequest],
    ) -> Result<String, Error> {
        self.0.retain(|request, (token, _)| {
            requests.contains(request) && SystemTime::now() < token.expires_at
        });
        let mut all = Map::new();
        for request in requests {
            let held = self.0.get(request).cloned();
            let (token, due) = match held {
                Some(held) if SystemTime::now() < held.1 => held,
                held => fetch(api, pod, request).await.or_else(|error| held.ok_or(error))?,
            };
            let expiry = Timestamp::try_from(token.expires_at).unwrap_or_default().to_string();
            let status = json!({"token": token.value, "expirationTimestamp": expiry});
            all.insert(request.audience.clone(), status);
            self.0.insert(request.clone(), (token, due));
        }
        Ok(json!(all).to_string())
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &String> {
        self.0.values().map(|(token, _)| &token.value)
    }
}

async fn fetch(
    api: &dyn CsiApi,
    pod: &Pod,
    asked: &TokenRequest,
) -> Result<(Token, SystemTime), Error> {
    let audiences = Vec::from_iter(Some(asked.audience.clone()).filter(|it| !it.is_empty()));
    let request =
        token_request(pod, audiences, asked.expiration_seconds.unwrap_or(DEFAULT_SECONDS));
    let token = api.token(pod.namespace(), text(&pod.spec().service_account_name), request).await;
    let (token, now) = (token.map_err(Error::fetch("token"))?, SystemTime::now());
    let lifetime = token.expires_at.duration_since(now).unwrap_or(Duration::ZERO);
    Ok((token, now + refresh_age(lifetime)))
}
