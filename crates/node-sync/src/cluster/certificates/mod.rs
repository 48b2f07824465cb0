//! ClusterTrustBundles and PodCertificateRequests, in whichever version the API server has them.

pub(super) mod anchors;
pub(super) mod issue;
mod key;
#[cfg(test)]
mod tests;

use kube::core::{ApiResource, GroupVersionKind};
use pem::{EncodeConfig, LineEnding, Pem};
use pod_manager::ClusterError;

use crate::{
    api::{self, Api},
    json::items,
};

const GROUP: &str = "certificates.k8s.io";

/// The newest version in which a kind is served.
async fn served(api: &Api, kind: &str) -> Result<ApiResource, ClusterError> {
    for version in ["v1", "v1beta1", "v1alpha1"] {
        let list = match api.get(&format!("/apis/{GROUP}/{version}")).await {
            Ok(list) => api::parse(&list),
            Err(error) if error.code == Some(404) => continue,
            Err(error) => return Err(ClusterError::new(error.to_string())),
        };
        if items(&list["resources"]).iter().any(|resource| resource["kind"] == kind) {
            return Ok(ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, kind)));
        }
    }
    Err(ClusterError::new(format!("the API server does not serve {kind}s")))
}

/// The certificates in a PEM text, without its comments and headers.
fn certificates(text: &str) -> Result<Vec<String>, pem::PemError> {
    let blocks = pem::parse_many(text)?;
    Ok(blocks.iter().map(|block| to_pem("CERTIFICATE", block.contents())).collect())
}

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}
