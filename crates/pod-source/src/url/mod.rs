//! A URL as a source of static pods: the kubelet's `staticPodURL`.

mod fetch;
mod location;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{FutureExt, future::Shared};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use tokio::{task::spawn_blocking, time::sleep};

use self::{fetch::Fetcher, location::Location};
use crate::{
    ConfigError, ExistingPod, Source,
    cache::PodCache,
    file::{Adoption, Existing, Options, Problems, StaticPods},
    transform::Transform,
};

/// The wait after a first failure. It doubles up to the period.
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// A URL that answers with a node's static pods: a Pod, or a list of them.
///
/// It is displayed without its password and query, which may be secrets.
///
/// ```
/// use pod_source::{ManifestUrl, PodSource};
///
/// let url = ManifestUrl::new("https://config.example/pods", "node-1")?.header("X-Rack", "7")?;
/// let source = PodSource::builder().url(url).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct ManifestUrl {
    location: Location,
    headers: HeaderMap,
    period: Duration,
    options: Options,
    existing: Option<Shared<Existing>>,
}

/// Why a [`ManifestUrl`] cannot be asked for. It quotes nothing that could be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidRequest {
    /// It is no URL, or has another scheme.
    #[error("it is not an http:// or https:// URL")]
    Url,
    /// A name or a value has a character that HTTP forbids there, or there are too many.
    #[error("a header's name or value is not valid in HTTP")]
    Header,
}

impl ManifestUrl {
    /// The manifests at `url`, as pods of the node named `node`. For HTTPS, the system's
    /// certificate authorities are trusted.
    ///
    /// # Errors
    /// If `url` is not an `http` or `https` URL.
    pub fn new(url: &str, node: impl Into<String>) -> Result<Self, InvalidRequest> {
        Ok(Self {
            location: Location::parse(url).ok_or(InvalidRequest::Url)?,
            headers: HeaderMap::new(),
            period: Duration::from_secs(20),
            options: Options::new(node.into()),
            existing: None,
        })
    }

    /// Adds a header to each request. A redirect to another scheme, host or port does not get it.
    ///
    /// # Errors
    /// If the name or the value is not valid in HTTP.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, InvalidRequest> {
        let name = HeaderName::try_from(name).or(Err(InvalidRequest::Header))?;
        let mut value = HeaderValue::try_from(value).or(Err(InvalidRequest::Header))?;
        value.set_sensitive(true);
        // They would announce a body.
        if ![header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
            self.headers.try_append(name, value).or(Err(InvalidRequest::Header))?;
        }
        Ok(self)
    }

    /// How long to wait after each answer: from a second to a day, and 20 s by default.
    pub fn period(mut self, period: Duration) -> Self {
        self.period = period.clamp(FIRST_RETRY, Duration::from_secs(86_400));
        self
    }

    /// Keeps the last good pods in this folder, so that they outlast a restart while the URL fails.
    /// It may be the folder of a [`Manifests`](crate::Manifests), but not of another URL.
    pub fn state_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.state_dir = Some(folder.into());
        self
    }

    /// Only reads the state folder, so as to show what another source that uses it would do.
    pub fn dry_run(mut self) -> Self {
        self.options.is_dry_run = true;
        self
    }

    /// Does for these pods what [`Builder::adopt`](crate::Builder::adopt) does for those of files.
    /// Without a `Last-Modified` header, the first answer counts as older than any existing pod.
    pub fn adopt(
        mut self,
        existing: impl Future<Output = Vec<ExistingPod>> + Send + 'static,
    ) -> Self {
        self.existing = Some(existing.boxed().shared());
        self
    }
}

impl fmt::Display for ManifestUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

impl fmt::Debug for ManifestUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManifestUrl").field(&self.to_string()).finish()
    }
}

pub(crate) struct UrlInput {
    url: ManifestUrl,
    pods: StaticPods,
}

impl UrlInput {
    pub(crate) fn new(
        url: ManifestUrl,
        transform: Transform,
        problems: Problems,
    ) -> Result<Self, ConfigError> {
        let pods = StaticPods::new(Source::Http, url.options.clone(), transform, problems)?;
        Ok(Self { url, pods })
    }

    pub(crate) async fn run(self, cache: Arc<PodCache>) {
        let Self { url: ManifestUrl { location, headers, period, existing, .. }, mut pods } = self;
        if let Some(existing) = existing {
            pods.adoption = Adoption::Due(existing.await);
        }
        let name = PathBuf::from(location.to_string());
        let mut fetcher = Fetcher::new(location, headers);
        let mut retry = FIRST_RETRY;
        loop {
            let answer = fetcher.get().await;
            let changed_at = answer.as_ref().ok().and_then(|answer| answer.last_modified);
            let changed_at = changed_at.unwrap_or(SystemTime::UNIX_EPOCH);
            let (name, body, cache_for_update) =
                (name.clone(), answer.map(|answer| answer.body), cache.clone());
            let update =
                move || (pods.update_only(name, body, changed_at, &cache_for_update), pods);
            let is_good;
            let Ok(done) = spawn_blocking(update).await else { return cache.stop() };
            (is_good, pods) = done;
            sleep(if is_good { period } else { retry.min(period) }).await;
            retry = if is_good { FIRST_RETRY } else { period.min(retry * 2) };
        }
    }
}
