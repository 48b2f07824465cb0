//! Files from several sources in one folder.

use k8s_openapi::api::core::v1::VolumeProjection;
use podwright_core::{data::DataKind, pod::items};

use super::{
    content::{Content, Projection},
    files::Files,
};

pub(super) const PLUGIN: Files = Files {
    folder: "kubernetes.io~projected",
    fields: &[
        ("volumes", "projected"),
        ("projected", "defaultMode sources"),
        ("sources", "configMap downwardAPI secret serviceAccountToken"),
        ("serviceAccountToken", "audience expirationSeconds path"),
    ],
    in_memory: true,
    content: |volume| {
        let projected = volume.projected.as_ref()?;
        let sources = items(&projected.sources).iter().filter_map(projection).collect();
        Some(Content { default_mode: projected.default_mode, sources })
    },
};

fn projection(source: &VolumeProjection) -> Option<Projection<'_>> {
    Some(if let Some(map) = &source.config_map {
        Projection::object(DataKind::ConfigMap, &map.name, &map.items, map.optional)
    } else if let Some(secret) = &source.secret {
        Projection::object(DataKind::Secret, &secret.name, &secret.items, secret.optional)
    } else if let Some(downward) = &source.downward_api {
        Projection::Downward(items(&downward.items))
    } else if let Some(token) = &source.service_account_token {
        Projection::Token(token)
    } else if *source == VolumeProjection::default() {
        return None;
    } else {
        Projection::Unsupported
    })
}
