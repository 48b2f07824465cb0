//! Credential provider plugins: programs on the node that give logins to registries.

mod account;
mod cache;
mod error;
mod exec;
#[cfg(test)]
mod tests;

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use futures_util::FutureExt;
use k8s_openapi::api::core::v1::Pod;
use podwright_core::{duration, pod::PodExt};
use serde_json::{Value, json};

pub use self::account::TokenAttributes;
use self::{
    account::Caller,
    cache::{Answer, Cache, Reach},
    error::Error,
};
use super::{
    ImageName,
    keyring::{Keyring, covers, location},
    login::{Holder, Login},
};
use crate::Cluster;

/// A program that speaks the kubelet's credential provider protocol. Clones share one cache.
#[derive(Clone)]
#[non_exhaustive]
pub struct CredentialProvider {
    /// The program's path.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables for it, beside those of this process.
    pub env: Vec<(String, String)>,
    /// The version of its requests and responses.
    pub api_version: String,
    /// The images that it is asked about, as in `*.example.com:5000/team`.
    pub match_images: Vec<String>,
    /// How long an answer that does not say so is kept.
    pub default_cache_duration: Duration,
    /// With these, it is given a token of the pod's service account.
    pub token: Option<TokenAttributes>,
    cache: Arc<Cache>,
}

impl CredentialProvider {
    /// A provider of version 1 that matches no image yet.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            api_version: "credentialprovider.kubelet.k8s.io/v1".into(),
            match_images: Vec::new(),
            default_cache_duration: Duration::ZERO,
            token: None,
            cache: Arc::default(),
        }
    }

    /// A failure is logged, and the pull goes on with what other logins there are.
    pub(super) async fn logins(
        &self,
        image: &ImageName,
        pod: &Pod,
        cluster: &dyn Cluster,
    ) -> Vec<Login> {
        self.try_logins(image, pod, cluster).await.unwrap_or_else(|why| {
            let (program, image) = (self.program.display(), image.as_str());
            tracing::warn!(pod = pod.describe(), "{program} gave no login for {image}: {why}");
            Vec::new()
        })
    }

    async fn try_logins(
        &self,
        image: &ImageName,
        pod: &Pod,
        cluster: &dyn Cluster,
    ) -> Result<Vec<Login>, Error> {
        if !self.match_images.iter().any(|pattern| covers(&location(pattern), image)) {
            return Ok(Vec::new());
        }
        let Some(caller) = Caller::of(pod, self.token.as_ref(), cluster).await? else {
            return Ok(Vec::new());
        };
        if let Some(keyring) = self.cache.get(&caller.scope, image) {
            return Ok(keyring.lookup(image));
        }
        let mut request = json!({
            "apiVersion": self.api_version,
            "kind": "CredentialProviderRequest",
            "image": image.repository(),
        });
        let token_life = caller.introduce(&mut request, pod, cluster).await?;
        let ask = || self.clone().ask(request, token_life, caller.holder.clone()).boxed();
        Ok(self.cache.fill(&caller.scope, image, ask).await?.lookup(image))
    }

    async fn ask(
        self,
        request: Value,
        token_life: Option<Duration>,
        holder: Holder,
    ) -> Result<Answer, Error> {
        let output = exec::run(&self, &request.to_string()).await?;
        let response: Value = serde_json::from_slice(&output).unwrap_or_default();
        if response["kind"] != "CredentialProviderResponse"
            || response["apiVersion"] != *self.api_version
        {
            return Err(Error::NoResponse(self.api_version));
        }
        let reach = match response["cacheKeyType"].as_str() {
            Some("Image") => Reach::Image,
            Some("Registry") => Reach::Registry,
            Some("Global") => Reach::Global,
            _ => return Err(Error::CacheKeyType),
        };
        let mut life = match &response["cacheDuration"] {
            Value::Null => self.default_cache_duration,
            // What has expired already is good for this once.
            Value::String(text) if text.starts_with('-') => Duration::ZERO,
            given => given.as_str().and_then(duration::parse).ok_or(Error::CacheDuration)?,
        };
        if self.token.as_ref().is_some_and(|token| token.is_cached_per_token) {
            life = life.min(token_life.unwrap_or(life));
        } else if let Some(token) = request.get("serviceAccountToken") {
            // Other pods would be handed this pod's token.
            let mut logins = response["auth"].as_object().into_iter().flatten();
            if logins.any(|(_, login)| login["password"] == *token) {
                return Err(Error::TokenAsPassword);
            }
        }
        let mut keyring = Keyring::default();
        keyring.add_entries(&response["auth"], &holder).map_err(|it| Error::Logins(it.into()))?;
        Ok(Answer { keyring: Arc::new(keyring), reach, life })
    }
}

/// Arguments and variables may hold secrets.
impl fmt::Debug for CredentialProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialProvider").field("program", &self.program).finish_non_exhaustive()
    }
}
