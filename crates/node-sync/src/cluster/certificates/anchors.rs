//! The trust anchors of the ClusterTrustBundles that a projection selects.

use std::{collections::BTreeSet, future::ready, sync::Arc};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::ClusterTrustBundleProjection;
use kube::core::Selector;
use pod_manager::{ClusterError, Lookup, Subscription};
use podwright_core::{backoff::Backoff, pod::text};
use resource_watch::{Query, Watch};
use serde::de::Error as _;
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use super::{certificates, served};
use crate::{
    api::Api,
    cluster::shared::{SharedWatches, States, states},
};

const BACKOFF: Backoff = Backoff::from_secs(1, 60);

/// The API server does the selecting, so the node holds no bundle that none of its pods uses.
pub(in crate::cluster) fn subscribe(
    api: &Api,
    watches: &SharedWatches<String>,
    projection: &ClusterTrustBundleProjection,
) -> Subscription<String> {
    let (signer, selector) = (text(&projection.signer_name), projection.label_selector.clone());
    let (key, query) = match (&projection.name, Selector::try_from(selector.unwrap_or_default())) {
        (Some(name), _) => (name.clone(), Query::all().name(name)),
        (None, Ok(labels)) => {
            let query = Query::all().field("spec.signerName", signer).labels(&labels.to_string());
            (format!("{signer} {labels}"), query)
        }
        (None, Err(error)) => {
            let error = ClusterError::new(format!("invalid labelSelector: {error}"));
            return watch::channel(Lookup::Failed(error)).1;
        }
    };
    watches.subscribe(key, &|| follow(api.clone(), query.clone().streaming(false)))
}

/// A watch never ends, so only a failure to find the kind leads to another attempt.
fn follow(api: Api, query: Query) -> States<String> {
    let attempt = move |failures| {
        let (api, query) = (api.clone(), query.clone());
        async move {
            sleep(BACKOFF.after(failures)).await;
            match served(&api, "ClusterTrustBundle").await {
                Ok(kind) => states(Watch::with_decoder(api.0, &kind, query, decode), united),
                Err(error) => stream::once(ready(Lookup::Failed(error))).boxed(),
            }
        }
    };
    stream::iter(0..).then(attempt).flatten().boxed()
}

fn decode(json: &str) -> serde_json::Result<Vec<String>> {
    let bundle: Value = serde_json::from_str(json)?;
    let text = bundle["spec"]["trustBundle"].as_str().unwrap_or_default();
    certificates(text).map_err(serde_json::Error::custom)
}

/// In a fixed order, so that the file changes only when the anchors do.
fn united(watch: &Watch<Vec<String>>) -> Option<Lookup<String>> {
    if watch.unreadable().next().is_some() {
        return None;
    }
    let bundles = Vec::from_iter(watch.objects());
    let anchors: BTreeSet<_> =
        bundles.iter().flat_map(|it| it.iter().map(String::as_str)).collect();
    Some(match bundles[..] {
        [] => Lookup::Absent,
        _ => Lookup::Present(Arc::new(anchors.into_iter().collect())),
    })
}
