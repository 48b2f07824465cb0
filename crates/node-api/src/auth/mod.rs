//! Who is calling, and whether they may.

mod cache;
mod certificate;
#[cfg(test)]
mod tests;

use std::{error::Error, sync::Arc, time::Duration};

use async_trait::async_trait;
use cache::Cache;
pub(crate) use certificate::Holder;
use hyper::{HeaderMap, StatusCode, header};
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use tokio::{sync::Semaphore, time::timeout};

use crate::{Authorization, Config, reply::Problem, route::Right};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(15);
/// Anyone can cause a token review, so few go to the API server at once.
const MAX_TOKEN_REVIEWS: usize = 4;

/// Why a review has no verdict. It is logged, so it must not quote the token.
pub type ReviewError = Box<dyn Error + Send + Sync>;

/// The cluster's word on callers. The server caches verdicts, and lets nobody in on an error.
#[async_trait]
pub trait Reviewer: Send + Sync + 'static {
    /// Whose token this is, if it is a good one: a TokenReview.
    async fn authenticate(&self, token: &str) -> Result<Option<UserInfo>, ReviewError>;

    /// Whether the user may do this: a SubjectAccessReview.
    async fn authorize(
        &self,
        user: &UserInfo,
        action: &ResourceAttributes,
    ) -> Result<bool, ReviewError>;
}

pub(crate) struct Gate {
    config: Config,
    reviewer: Arc<dyn Reviewer>,
    token_reviews: Semaphore,
    users: Cache<Option<UserInfo>>,
    rights: Cache<bool>,
}

impl Gate {
    pub(crate) fn new(config: Config, reviewer: Arc<dyn Reviewer>) -> Self {
        let token_reviews = Semaphore::new(MAX_TOKEN_REVIEWS);
        Self { config, reviewer, token_reviews, users: Cache::new(), rights: Cache::new() }
    }

    pub(crate) async fn check(
        &self,
        holder: Option<&Holder>,
        headers: &HeaderMap,
        right: Right,
    ) -> Result<(), Problem> {
        let user = match holder.and_then(Holder::user) {
            Some(user) => Some(user.clone()),
            None => self.bearer(headers).await,
        };
        let user = user.ok_or_else(|| Problem(StatusCode::UNAUTHORIZED, "Unauthorized".into()))?;
        if self.config.authorization == Authorization::AlwaysAllow {
            return Ok(());
        }
        let (status, verdict) = match self.has_right(&user, right).await {
            Ok(true) => return Ok(()),
            Ok(false) => (StatusCode::FORBIDDEN, "Forbidden"),
            Err(error) => {
                tracing::warn!("cannot review a caller's rights: {error}");
                (StatusCode::INTERNAL_SERVER_ERROR, "Authorization error")
            }
        };
        let message = format!(
            "{verdict} (user={}, verb={}, resource=nodes, subresource(s)=[{}])",
            user.username.unwrap_or_default().escape_debug(),
            right.verb,
            right.subresources.join(" ")
        );
        Err(Problem(status, message))
    }

    async fn bearer(&self, headers: &HeaderMap) -> Option<UserInfo> {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let token = token.trim();
        if !self.config.accept_tokens || !scheme.eq_ignore_ascii_case("bearer") || token.is_empty()
        {
            return None;
        }
        if let Some(known) = self.users.get(token) {
            return known;
        }
        let review = async {
            let _turn = self.token_reviews.acquire().await?;
            // A burst of requests with one token needs only its first reviews.
            if let Some(known) = self.users.get(token) {
                return Ok(known);
            }
            let user = self.reviewer.authenticate(token).await?;
            let Config { token_ttl, denied_ttl, .. } = self.config;
            let ttl = if user.is_some() { token_ttl } else { token_ttl.min(denied_ttl) };
            self.users.put(token, user.clone(), ttl);
            Ok::<_, ReviewError>(user)
        };
        let verdict = timeout(REVIEW_TIMEOUT, review).await.unwrap_or_else(|late| Err(late.into()));
        verdict.inspect_err(|error| tracing::warn!("cannot review a token: {error}")).ok()?
    }

    async fn has_right(&self, user: &UserInfo, right: Right) -> Result<bool, ReviewError> {
        let key = format!("{user:?} {right:?}");
        if let Some(known) = self.rights.get(&key) {
            return Ok(known);
        }
        let mut allowed = false;
        for &subresource in right.subresources {
            let action = ResourceAttributes {
                verb: Some(right.verb.into()),
                version: Some("v1".into()),
                resource: Some("nodes".into()),
                subresource: Some(subresource.into()),
                name: Some(self.config.node_name.clone()),
                ..ResourceAttributes::default()
            };
            allowed = timeout(REVIEW_TIMEOUT, self.reviewer.authorize(user, &action)).await??;
            if allowed {
                break;
            }
        }
        let ttl = if allowed { self.config.allowed_ttl } else { self.config.denied_ttl };
        self.rights.put(&key, allowed, ttl);
        Ok(allowed)
    }
}
