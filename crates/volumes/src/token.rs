//! Service account tokens, and when to replace them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use k8s_openapi::api::{
    authentication::v1::{BoundObjectReference, TokenRequestSpec},
    core::v1::{Pod, ServiceAccountTokenProjection},
};
use podwright_core::{
    pod::{PodExt, text},
    sync::lock,
};
use tokio::time::Instant;

use crate::{
    atomic::checked_path,
    error::Error,
    host::{Token, VolumeHost},
    visible::DATA,
};

pub(crate) const DEFAULT_SECONDS: i64 = 3600;
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
/// The wait after a failed refresh, and the least between two that succeed.
pub(crate) const RETRY: Duration = Duration::from_secs(30);

/// One pod's tokens, by the path of their file.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<BTreeMap<PathBuf, Held>>);

#[derive(Clone)]
struct Held {
    /// A refresh has failed, and that has been logged.
    is_overdue: bool,
    value: String,
    refresh_at: Instant,
    /// The same moment by the wall clock, which goes on while the machine is suspended.
    refresh_by: SystemTime,
}

impl Held {
    fn new(value: String, refresh_in: Duration) -> Self {
        let (refresh_at, refresh_by) =
            (Instant::now() + refresh_in, SystemTime::now() + refresh_in);
        Self { is_overdue: false, value, refresh_at, refresh_by }
    }

    /// Goes by the wall clock where that has run ahead. One that was set back delays nothing.
    fn caught_up(self) -> Self {
        let left = self.refresh_by.duration_since(SystemTime::now()).unwrap_or_default();
        Self { refresh_at: self.refresh_at.min(Instant::now() + left), ..self }
    }
}

impl Tokens {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Held>> {
        lock(&self.0)
    }

    /// How soon the first of them is due.
    pub(crate) fn next_refresh(&self) -> Option<Duration> {
        let first = self.lock().values().map(|held| held.refresh_at).min()?;
        Some(first.saturating_duration_since(Instant::now()))
    }

    /// The token for a projection in the volume at `dir`: the last one until it is due, and for as
    /// long as no other can be had.
    pub(crate) async fn get(
        &self,
        host: &dyn VolumeHost,
        pod: &Pod,
        dir: &Path,
        projection: &ServiceAccountTokenProjection,
    ) -> Result<String, Error> {
        let path = dir.join(DATA).join(checked_path(&projection.path)?);
        let seconds = projection.expiration_seconds.unwrap_or(DEFAULT_SECONDS);
        let in_memory = self.lock().get(&path).cloned();
        let last = match in_memory {
            Some(held) => Some(held.caught_up()),
            None => read(path.clone(), seconds).await,
        };
        let account = text(&pod.spec().service_account_name);
        let fetch = || host.token(account, projected_token_request(pod, projection));
        let held = match last {
            Some(held) if Instant::now() < held.refresh_at => held,
            last => match (fetch().await.map_err(Error::fetch("token")), last) {
                (Ok(token), last) if token.is_restored => {
                    let value = last.map_or(token.value, |last| last.value);
                    Held::new(value, RETRY)
                }
                (Ok(token), _) => hold(token, seconds),
                (Err(error), Some(last)) => {
                    if !last.is_overdue {
                        let (pod, error) = (pod.describe(), error.to_string());
                        tracing::warn!(pod, error, "keeping an old token");
                    }
                    Held { is_overdue: true, ..Held::new(last.value, RETRY) }
                }
                (Err(error), None) => return Err(error),
            },
        };
        self.lock().insert(path, held.clone());
        Ok(held.value)
    }
}

/// A request for a token that is good only while the pod exists.
#[allow(
    clippy::useless_conversion,
    clippy::needless_update,
    reason = "varies with the API version"
)]
pub fn token_request(pod: &Pod, audiences: Vec<String>, seconds: i64) -> TokenRequestSpec {
    TokenRequestSpec {
        audiences: audiences.into(),
        expiration_seconds: Some(seconds),
        bound_object_ref: Some(BoundObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Pod".to_owned()),
            name: pod.metadata.name.clone(),
            uid: pod.metadata.uid.clone(),
        }),
        ..TokenRequestSpec::default()
    }
}

/// The request for the token of a projection.
pub fn projected_token_request(
    pod: &Pod,
    token: &ServiceAccountTokenProjection,
) -> TokenRequestSpec {
    let audiences = Vec::from_iter(token.audience.clone().filter(|name| !name.is_empty()));
    token_request(pod, audiences, token.expiration_seconds.unwrap_or(DEFAULT_SECONDS))
}

fn hold(token: Token, seconds: i64) -> Held {
    // The token's own claims need no agreement between our clock and the server's.
    let lifetime = match times(&token.value, seconds) {
        Some((_, lifetime)) => lifetime,
        None => token.expires_at.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Held::new(token.value, refresh_age(lifetime).max(RETRY))
}

/// The token that an earlier agent left.
async fn read(path: PathBuf, seconds: i64) -> Option<Held> {
    let value = tokio::task::spawn_blocking(|| fs::read_to_string(path)).await.ok()?.ok()?;
    let left = times(&value, seconds).and_then(|(issued, lifetime)| {
        refresh_age(lifetime).checked_sub(issued.elapsed().unwrap_or_default())
    });
    Some(Held::new(value, left.unwrap_or_default()))
}

pub(crate) fn refresh_age(lifetime: Duration) -> Duration {
    (lifetime / 5 * 4).min(MAX_AGE)
}

/// When a JWT was issued, and for how long. The API server stretches the default token to a year
/// for old clients, so the lifetime that was asked for is a bound.
fn times(token: &str, asked_seconds: i64) -> Option<(SystemTime, Duration)> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    let (issued, expires) = (claims["iat"].as_u64()?, claims["exp"].as_u64()?);
    let lifetime = expires.checked_sub(issued)?.min(asked_seconds.unsigned_abs());
    let issued = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(issued))?;
    Some((issued, Duration::from_secs(lifetime)))
}
