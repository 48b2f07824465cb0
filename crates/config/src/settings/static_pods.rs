//! Where static pods come from.

use pod_source::{InvalidRequest, ManifestUrl, Manifests};
use serde_json::{Map, Value, json};

use super::{DAY, SECOND, keys::Keys};
use crate::root_dir::private_dir;

const URL: &str = "staticPodURL";
const HEADERS: &str = "staticPodURLHeader";

pub(super) fn files(keys: &mut Keys, pods: &pod_manager::Config) -> Option<Manifests> {
    let period = keys.duration("fileCheckFrequency", SECOND..=DAY);
    let manifests = Manifests::new(keys.path("staticPodPath")?, &pods.node_name);
    let manifests = manifests.state_dir(private_dir(&pods.root_dir));
    Some(period.into_iter().fold(manifests, Manifests::rescan_period))
}

/// No message quotes the URL or a header, since they may hold secrets.
pub(super) fn url(keys: &mut Keys, pods: &pod_manager::Config) -> Option<ManifestUrl> {
    let period = keys.duration("httpCheckFrequency", SECOND..=DAY);
    let headers = keys.discard(HEADERS).map_or(Some(Vec::new()), |value| headers(&value));
    if headers.is_none() {
        keys.problem(HEADERS, "write NAME:VALUE in the flag, and `NAME: [VALUE]` in the file");
    }
    let text = keys.discard(URL).filter(|text| text != "")?;
    let url = text.as_str().ok_or(InvalidRequest::Url);
    let url = url.and_then(|text| ManifestUrl::new(text, &pods.node_name));
    let url = url.inspect_err(|error| keys.problem(URL, &error.to_string())).ok()?;
    let url = headers.iter().flatten().try_fold(url, |url, (name, value)| url.header(name, value));
    let url = url.inspect_err(|error| keys.problem(HEADERS, &error.to_string())).ok()?;

    let names = headers.into_iter().flatten().map(|(name, _)| (name, json!(["[redacted]"])));
    keys.taken.insert(HEADERS.into(), Map::from_iter(names).into());
    let url = url.state_dir(private_dir(&pods.root_dir));
    Some(period.into_iter().fold(url, ManifestUrl::period))
}

/// The file has a list of values for each name, and the flag a list of `NAME:VALUE`.
fn headers(value: &Value) -> Option<Vec<(String, String)>> {
    let pair = |name: &str, value: &str| (name.trim().to_owned(), value.trim().to_owned());
    if let Some(items) = value.as_array() {
        let split = |item: &Value| item.as_str()?.split_once(':').map(|it| pair(it.0, it.1));
        return items.iter().map(split).collect();
    }
    let mut pairs = Vec::new();
    for (name, values) in value.as_object()? {
        for value in values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice) {
            pairs.push(pair(name, value.as_str()?));
        }
    }
    Some(pairs)
}
