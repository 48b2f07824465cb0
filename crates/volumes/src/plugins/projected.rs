//! Files from several sources in one folder.

use k8s_openapi::api::core::v1::VolumeProjection;
use podwright_core::{data::DataKind, pod::items, since};

use super::{
    certificates::CertificateFiles,
    content::{Content, Projection},
    files::Files,
};

pub(super) const PLUGIN: Files = Files {
    folder: "kubernetes.io~projected",
    fields: &[
        ("volumes", "projected"),
        ("projected", "defaultMode defaultUser sources"),
        ("sources", "configMap downwardAPI secret serviceAccountToken"),
        ("sources", "clusterTrustBundle podCertificate"),
        ("serviceAccountToken", "audience expirationSeconds path user"),
        ("clusterTrustBundle", "name signerName labelSelector optional path user"),
        ("podCertificate", "signerName keyType maxExpirationSeconds userAnnotations user"),
        ("podCertificate", "credentialBundlePath keyPath certificateChainPath"),
    ],
    in_memory: true,
    content: |volume| {
        let projected = volume.projected.as_ref()?;
        let sources = items(&projected.sources).iter().filter_map(projection).collect();
        let default_user = since!(1.37, projected.default_user);
        Some(Content { default_mode: projected.default_mode, default_user, sources })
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
    } else if let Some(bundle) = &source.cluster_trust_bundle {
        Projection::TrustBundle(bundle)
    } else if let Some(files) = CertificateFiles::of(source) {
        Projection::Certificate(files)
    } else if *source == VolumeProjection::default() {
        return None;
    } else {
        Projection::Unsupported
    })
}
