//! What `podCertificate` and `clusterTrustBundle` projections ask of the cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ClusterTrustBundleProjection, VolumeProjection};
use podwright_core::since;

use crate::{
    certificate::{CertificateRequest, PodCertificate},
    error::Error,
    host::VolumeHost,
    plugin::Spec,
};

/// A `podCertificate` projection.
pub(super) struct CertificateFiles<'a> {
    request: CertificateRequest,
    /// Of the key with the chain, of the key, and of the chain.
    pub(super) paths: [Option<&'a str>; 3],
    pub(super) user: Option<i64>,
}

impl<'a> CertificateFiles<'a> {
    pub(super) fn of(source: &'a VolumeProjection) -> Option<Self> {
        since!(
            1.34,
            source.pod_certificate.as_ref().map(|it| Self {
                request: CertificateRequest {
                    signer_name: it.signer_name.clone(),
                    key_type: it.key_type.clone(),
                    max_expiration_seconds: it.max_expiration_seconds,
                    user_annotations: since!(1.35, it.user_annotations.clone()),
                },
                paths: [&it.credential_bundle_path, &it.key_path, &it.certificate_chain_path]
                    .map(|path| path.as_deref().filter(|path| !path.is_empty())),
                user: since!(1.37, it.user),
            })
        )
    }

    /// What belongs at each of the `paths`.
    pub(super) async fn read(
        &self,
        host: &dyn VolumeHost,
        spec: &Spec<'_>,
    ) -> Result<Vec<Arc<str>>, Error> {
        let id = format!("{} {:?}", spec.name, self.paths);
        let issued = host.pod_certificate(spec.pod, &id, &self.request).await;
        let PodCertificate { key, chain } = &*issued.map_err(Error::fetch("a pod certificate"))?;
        Ok(Vec::from([&format!("{key}{chain}"), key, chain].map(|text| text.as_str().into())))
    }
}

/// The file of a `clusterTrustBundle` projection. It is empty if an optional one finds nothing.
pub(super) async fn trust_anchors(
    host: &dyn VolumeHost,
    projection: &ClusterTrustBundleProjection,
) -> Result<Arc<str>, Error> {
    let ClusterTrustBundleProjection { name, signer_name, label_selector, .. } = projection;
    // With no selector, a signer's name matches nothing.
    let found = match name.is_some() || (signer_name.is_some() && label_selector.is_some()) {
        true => host.trust_anchors(projection).await.map_err(Error::fetch("trust bundles"))?,
        false => None,
    };
    match (found, name) {
        (Some(anchors), _) => Ok(anchors.as_str().into()),
        (None, _) if projection.optional == Some(true) => Ok(Arc::default()),
        (None, Some(name)) => Err(Error::Invalid(format!("clustertrustbundle {name:?} not found"))),
        (None, None) => Err(Error::invalid(
            "combination of signerName and labelSelector matched zero ClusterTrustBundles",
        )),
    }
}
