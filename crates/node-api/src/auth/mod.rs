//! Who is calling, and whether they may.

mod cache;
mod certificate;
#[cfg(test)]
mod tests;

use std::{
    error::Error,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use cache::Cache;
pub(crate) use certificate::Subject;
use hyper::{HeaderMap, StatusCode, header};
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use podwright_core::sync::lock;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use crate::{Authorization, Config, reply::Problem, route::Permission};

/// Reviews pass admission webhooks too, to which an API server gives up to 34 s.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(40);
/// Anyone can cause a token review, so few go to the API server at once.
const MAX_TOKEN_REVIEWS: usize = 4;
/// Anyone can cause a review to fail, too.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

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

pub(crate) struct AuthFilter {
    config: Config,
    reviewer: Arc<dyn Reviewer>,
    token_reviews: Arc<Semaphore>,
    users: Arc<Cache<Option<UserInfo>>>,
    rights: Cache<bool>,
    last_warning: Mutex<Option<Instant>>,
}

impl AuthFilter {
    pub(crate) fn new(config: Config, reviewer: Arc<dyn Reviewer>) -> Self {
        let token_reviews = Arc::new(Semaphore::new(MAX_TOKEN_REVIEWS));
        Self {
            config,
            reviewer,
            token_reviews,
            users: Arc::default(),
            rights: Cache::default(),
            last_warning: Mutex::default(),
        }
    }

    /// Tells whether the caller has proved who they are.
    pub(crate) async fn check(
        &self,
        subject: Option<&Subject>,
        headers: &HeaderMap,
        permission: Permission,
    ) -> Result<bool, Problem> {
        let token = self.bearer(headers);
        let user = match (subject.and_then(Subject::user), token) {
            (Some(user), _) => Some(user.clone()),
            (None, Some(token)) => self.owner(token).await,
            (None, None) => None,
        };
        // Credentials that fail do not make their bearer anonymous.
        let is_anonymous = self.config.accept_anonymous && subject.is_none() && token.is_none();
        let user = user.or_else(|| is_anonymous.then(anonymous));
        let user = user.ok_or_else(|| Problem(StatusCode::UNAUTHORIZED, "Unauthorized".into()))?;
        if self.config.authorization == Authorization::AlwaysAllow {
            return Ok(!is_anonymous);
        }
        let (status, verdict) = match self.is_allowed(&user, permission).await {
            Ok(true) => return Ok(!is_anonymous),
            Ok(false) => (StatusCode::FORBIDDEN, "Forbidden"),
            Err(error) => {
                self.warn("a caller's rights", &error);
                (StatusCode::INTERNAL_SERVER_ERROR, "Authorization error")
            }
        };
        let message = format!(
            "{verdict} (user={}, verb={}, resource=nodes, subresource(s)=[{}])",
            user.username.unwrap_or_default().escape_debug(),
            permission.verb,
            permission.subresources.join(" ")
        );
        Err(Problem(status, message))
    }

    fn bearer<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let is_accepted = self.config.accept_tokens && scheme.eq_ignore_ascii_case("bearer");
        Some(token.trim()).filter(|token| is_accepted && !token.is_empty())
    }

    async fn owner(&self, token: &str) -> Option<UserInfo> {
        if let Some(known) = self.users.get(token) {
            return known;
        }
        let review = async {
            let turn = self.token_reviews.clone().acquire_owned().await?;
            // A burst of requests with one token needs only its first reviews.
            if let Some(known) = self.users.get(token) {
                return Ok(known);
            }
            let (reviewer, users, token) =
                (self.reviewer.clone(), self.users.clone(), token.to_owned());
            let Config { token_ttl, denied_ttl, .. } = self.config;
            // A task, so that the review keeps its turn, and is cached, if the caller hangs up.
            let review = tokio::spawn(async move {
                let _turn = turn;
                let user = timeout(REVIEW_TIMEOUT, reviewer.authenticate(&token)).await??;
                let ttl = if user.is_some() { token_ttl } else { token_ttl.min(denied_ttl) };
                users.put(&token, user.clone(), ttl);
                Ok::<_, ReviewError>(user)
            });
            review.await?
        };
        let verdict = timeout(REVIEW_TIMEOUT, review).await.unwrap_or_else(|late| Err(late.into()));
        verdict.inspect_err(|error| self.warn("a token", error)).ok()?
    }

    fn warn(&self, subject: &str, error: &ReviewError) {
        let mut last = lock(&self.last_warning);
        if last.is_none_or(|at| at.elapsed() >= WARNING_PERIOD) {
            *last = Some(Instant::now());
            tracing::warn!("cannot review {subject}: {error}");
        }
    }

    async fn is_allowed(
        &self,
        user: &UserInfo,
        permission: Permission,
    ) -> Result<bool, ReviewError> {
        let key = format!("{user:?} {permission:?}");
        if let Some(known) = self.rights.get(&key) {
            return Ok(known);
        }
        let mut allowed = false;
        for &subresource in permission.subresources {
            let action = ResourceAttributes {
                verb: Some(permission.verb.into()),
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

fn anonymous() -> UserInfo {
    UserInfo {
        username: Some("system:anonymous".into()),
        groups: Some(vec!["system:unauthenticated".into()]),
        ..UserInfo::default()
    }
}
