//! From the `kind` that a hook names to a resource of the API server.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use kube::{Client, core::GroupVersionResource};
use podwright_core::backoff::Backoff;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::fields::Fields;
use crate::{BoxError, FieldError};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Every node asks, and without an `apiVersion` each search reads every group.
const RETRY: Backoff = Backoff::from_secs(1, 120);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KindName {
    pub(super) api_version: Option<String>,
    /// A kind, a plural or a short name, in lower case.
    pub(super) name: String,
}

#[derive(Clone)]
pub(super) struct Found {
    /// As in `/apis/apps/v1`.
    pub(super) root: String,
    pub(super) resource: GroupVersionResource,
    pub(super) is_namespaced: bool,
    can_be_watched: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("GET {path}: {source}")]
pub(super) struct DiscoveryError {
    path: String,
    source: BoxError,
}

impl KindName {
    pub(super) fn read(fields: &mut Fields) -> Result<Self, FieldError> {
        let name = fields.text("kind")?.ok_or_else(|| fields.error("kind", "it is required"))?;
        // Any other would be waited for in vain.
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            let problem = format!("{name:?} cannot be a kind; a group belongs in apiVersion");
            return Err(fields.error("kind", problem));
        }
        let api_version = fields.text("apiVersion")?;
        if api_version.as_deref().is_some_and(|text| !is_api_version(text)) {
            return Err(fields.error("apiVersion", "it must be VERSION or GROUP/VERSION"));
        }
        Ok(Self { api_version, name: name.to_lowercase() })
    }

    pub(super) fn is_pod(&self) -> bool {
        self.api_version.as_deref().is_none_or(|version| version == "v1")
            && ["pod", "pods", "po"].contains(&self.name.as_str())
    }

    /// For a beta version of one of Kubernetes' own groups, the version that took its place.
    fn successor(&self) -> Option<String> {
        let (group, version) = self.api_version.as_ref()?.split_once('/')?;
        let stable = version.split_once("beta")?.0;
        (group.ends_with(".k8s.io") || !group.contains('.')).then(|| format!("{group}/{stable}"))
    }
}

/// It becomes part of a URL.
fn is_api_version(text: &str) -> bool {
    text.splitn(2, '/').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    })
}

/// Waits for a kind that can be watched, since its CRD may be installed later.
pub(super) async fn wait_for(client: &Client, kind: &KindName) -> Found {
    let (name, place) = (&kind.name, kind.api_version.as_deref().unwrap_or("any group"));
    let mut failures = 0_u32;
    loop {
        let mut outcome = find(client, kind).await;
        if let (Ok(None), Some(successor)) = (&outcome, kind.successor()) {
            outcome = find_in(client, &successor, name).await;
            if let Ok(Some(_)) = outcome {
                tracing::warn!("{place} has no kind {name:?}, so a hook gets that of {successor}");
            }
        }
        let why = match outcome {
            Ok(Some(found)) if found.can_be_watched => return found,
            Ok(_) => "the API server has none that can be watched".into(),
            Err(error) => error.to_string(),
        };
        tracing::warn!("a hook waits for the kind {name:?} in {place}: {why}");
        failures = failures.saturating_add(1);
        sleep(RETRY.after(failures).mul_f64(0.5 + fastrand::f64())).await;
    }
}

pub(super) async fn find(
    client: &Client,
    kind: &KindName,
) -> Result<Option<Found>, DiscoveryError> {
    let name = &kind.name;
    if let Some(api_version) = &kind.api_version {
        return find_in(client, api_version, name).await;
    }
    // The first group that has it wins, as with kubectl.
    if let Some(found) = find_in(client, "v1", name).await? {
        return Ok(Some(found));
    }
    let mut outcome = Ok(None);
    for group in get::<APIGroupList>(client, "/apis").await?.into_iter().flat_map(|it| it.groups) {
        let Some(version) = group.preferred_version.map(|it| it.version) else { continue };
        match find_in(client, &format!("{}/{version}", group.name), name).await {
            Ok(Some(found)) => return Ok(Some(found)),
            Ok(None) => {}
            // An extension server that is down must not hide the groups after it.
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

async fn find_in(
    client: &Client,
    api_version: &str,
    name: &str,
) -> Result<Option<Found>, DiscoveryError> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let root = format!("/{}/{api_version}", if group.is_empty() { "api" } else { "apis" });
    let listed = get::<APIResourceList>(client, &root).await?;
    let found = listed.into_iter().flat_map(|it| it.resources).find(|it| {
        let mut names = [&it.name, &it.kind].into_iter().chain(it.short_names.iter().flatten());
        !it.name.contains('/') && names.any(|it| it.eq_ignore_ascii_case(name))
    });
    Ok(found.map(|it| Found {
        resource: GroupVersionResource::gvr(group, version, &it.name),
        root,
        is_namespaced: it.namespaced,
        can_be_watched: it.verbs.iter().any(|verb| verb == "watch"),
    }))
}

/// `None` for a 404.
async fn get<T: DeserializeOwned>(
    client: &Client,
    path: &str,
) -> Result<Option<T>, DiscoveryError> {
    let failed = |source| DiscoveryError { path: path.into(), source };
    let request =
        http::Request::get(path).body(Vec::new()).map_err(|error| failed(error.into()))?;
    match timeout(REQUEST_TIMEOUT, client.request_text(request)).await {
        Ok(Ok(body)) => serde_json::from_str(&body).map_err(|error| failed(error.into())),
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(None),
        Ok(Err(error)) => Err(failed(error.into())),
        Err(error) => Err(failed(error.into())),
    }
}
