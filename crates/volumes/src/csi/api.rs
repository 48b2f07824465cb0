//! What CSI volumes need from the API server.

use std::collections::BTreeMap;

use async_trait::async_trait;
use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{PersistentVolumeClaim, Secret},
};
use serde::Deserialize;
use serde_json::Value;

use crate::host::{HostError, Token};

/// The API server, as a node's CSI volumes see it. Nothing that it gives may be kept on disk.
#[async_trait]
pub trait CsiApi: Send + Sync {
    /// The Node's labels, unless it has yet to be read.
    fn node_labels(&self) -> Option<BTreeMap<String, String>>;

    /// Resolves once the Node's `volumesAttached` has this name, which may be at once.
    async fn attached(&self, unique_name: &str);

    /// The `spec` of a CSIDriver, if there is one.
    async fn driver(&self, name: &str) -> Result<Option<DriverSpec>, HostError>;

    /// One VolumeAttachment.
    async fn attachment(&self, name: &str) -> Result<Attachment, HostError>;

    /// One Secret.
    async fn secret(&self, namespace: &str, name: &str) -> Result<Secret, HostError>;

    /// A new token for a service account.
    async fn token(
        &self,
        namespace: &str,
        account: &str,
        request: TokenRequestSpec,
    ) -> Result<Token, HostError>;

    /// Applies a strategic merge patch to a claim's status, unless the claim has changed since it
    /// was read. Returns the claim with its new version.
    async fn patch_claim_status(
        &self,
        claim: &PersistentVolumeClaim,
        status: Value,
    ) -> Result<PersistentVolumeClaim, HostError>;

    /// Records a normal event about a claim.
    async fn claim_event(&self, claim: &PersistentVolumeClaim, reason: &str, message: &str);
}

/// What a node reads of a CSIDriver's `spec`. The default is a driver that has no such object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverSpec {
    pub(super) attach_required: Option<bool>,
    pub(super) fs_group_policy: String,
    pub(super) pod_info_on_mount: bool,
    pub(super) requires_republish: bool,
    pub(super) se_linux_mount: bool,
    pub(super) service_account_token_in_secrets: bool,
    pub(super) token_requests: Vec<TokenRequest>,
    pub(super) volume_lifecycle_modes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct TokenRequest {
    pub(super) audience: String,
    pub(super) expiration_seconds: Option<i64>,
}

/// What a node reads of a VolumeAttachment.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Attachment {
    pub(super) metadata: AttachmentMeta,
    pub(super) status: AttachmentStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AttachmentMeta {
    pub(super) deletion_timestamp: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AttachmentStatus {
    pub(super) attached: bool,
    pub(super) attachment_metadata: BTreeMap<String, String>,
}
