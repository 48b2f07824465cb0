//! What is read from and written to `resource.k8s.io/v1`.

use std::error::Error;

use async_trait::async_trait;
use serde::Deserialize;

/// Why a request to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiFailure {
    /// The object does not exist, or the node may not see it.
    #[error(transparent)]
    Denied(Box<dyn Error + Send + Sync>),
    /// Nothing is known of the object.
    #[error(transparent)]
    Unknown(Box<dyn Error + Send + Sync>),
}

/// The node's access to claims and slices. A node may get a claim, but not watch it.
#[async_trait]
pub trait ResourceApi: Send + Sync + 'static {
    /// The claim as it is now.
    async fn claim(&self, namespace: &str, name: &str) -> Result<ResourceClaim, ApiFailure>;

    /// Deletes some of this node's ResourceSlices.
    async fn delete_slices(&self, which: &Slices) -> Result<(), ApiFailure>;
}

/// A choice among a node's ResourceSlices, by driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slices {
    /// Those of this driver.
    Of(String),
    /// Those of any driver but these.
    AllBut(Vec<String>),
}

/// The few fields of a ResourceClaim that a node reads. It is made from the object's JSON.
#[derive(Clone, Debug, Deserialize)]
pub struct ResourceClaim {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

impl ResourceClaim {
    pub(super) fn uid(&self) -> &str {
        &self.metadata.uid
    }

    pub(super) fn controller(&self) -> Option<&Owner> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }

    pub(super) fn reserved_for(&self) -> &[Consumer] {
        &self.status.reserved_for
    }

    /// `None` until the scheduler has allocated it.
    pub(super) fn devices(&self) -> Option<&[AllocatedDevice]> {
        Some(&self.status.allocation.as_ref()?.devices.results)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: String,
    #[serde(default)]
    owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Owner {
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) uid: String,
    controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Consumer {
    pub(super) api_group: String,
    pub(super) resource: String,
    pub(super) name: String,
    pub(super) uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Allocation {
    devices: Devices,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Devices {
    results: Vec<AllocatedDevice>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AllocatedDevice {
    pub(super) driver: String,
    pub(super) pool: String,
    pub(super) device: String,
    admin_access: Option<bool>,
    #[serde(rename = "shareID")]
    share_id: Option<String>,
}

impl AllocatedDevice {
    /// Whether the scheduler believes that no other claim uses the device.
    pub(super) fn is_exclusive(&self) -> bool {
        self.admin_access != Some(true) && self.share_id.is_none()
    }
}
