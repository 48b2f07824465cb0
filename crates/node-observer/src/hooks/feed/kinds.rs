//! From the `kind` of a binding to a resource of the API server.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use kube::{Client, core::GroupVersionResource};
use podwright_core::backoff::Backoff;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::BoxError;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Every node asks, and without an `apiVersion` each search reads every group.
const RETRY: Backoff = Backoff::from_secs(1, 120);

pub(super) struct Found {
    pub(super) resource: GroupVersionResource,
    pub(super) is_namespaced: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("GET {path}: {source}")]
struct DiscoveryError {
    path: String,
    source: BoxError,
}

/// Waits for it, since its CRD may be installed later.
pub(super) async fn find(client: &Client, api_version: Option<&str>, name: &str) -> Found {
    let mut failures = 0_u32;
    loop {
        let outcome = match api_version {
            Some(api_version) => find_in(client, api_version, name).await,
            None => find_anywhere(client, name).await,
        };
        let why = match outcome {
            Ok(Some(found)) => return found,
            Ok(None) => "the API server has none that can be watched".into(),
            Err(error) => error.to_string(),
        };
        let place = api_version.unwrap_or("any group");
        tracing::warn!("a hook waits for the kind {name:?} in {place}: {why}");
        failures = failures.saturating_add(1);
        sleep(RETRY.after(failures).mul_f64(0.5 + fastrand::f64())).await;
    }
}

/// The first group that has it wins, as with kubectl.
async fn find_anywhere(client: &Client, name: &str) -> Result<Option<Found>, DiscoveryError> {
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
    let root = if group.is_empty() { "api" } else { "apis" };
    let listed = get::<APIResourceList>(client, &format!("/{root}/{api_version}")).await?;
    let found = listed.into_iter().flat_map(|it| it.resources).find(|it| {
        let mut names = [&it.name, &it.kind].into_iter().chain(it.short_names.iter().flatten());
        it.verbs.iter().any(|verb| verb == "watch") && names.any(|it| it.eq_ignore_ascii_case(name))
    });
    Ok(found.map(|it| Found {
        resource: GroupVersionResource::gvr(group, version, &it.name),
        is_namespaced: it.namespaced,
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
