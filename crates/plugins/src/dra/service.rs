//! What a driver does for the node, whichever version of the protocol it speaks.

use std::collections::BTreeMap;

use async_trait::async_trait;

/// A driver's calls. Each may be repeated, and one that fails may still have taken effect.
#[async_trait]
pub trait Service: Send + Sync + 'static {
    /// `NodePrepareResources`, for one claim.
    async fn prepare(&self, claim: &ClaimRef) -> Result<Vec<Device>, DriverError>;

    /// `NodeUnprepareResources`, for one claim.
    async fn unprepare(&self, claim: &ClaimRef) -> Result<(), DriverError>;
}

/// Names a ResourceClaim.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimRef {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

/// A device that its driver has prepared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// The driver's pool.
    pub pool_name: String,
    /// Its name in the pool.
    pub device_name: String,
    /// Tells apart the shares of a device that several claims use.
    pub share_id: Option<String>,
    /// The claim's requests that it meets. Empty for all.
    pub request_names: Vec<String>,
    /// Its names for the runtime.
    pub cdi_device_ids: Vec<String>,
}

/// What a driver says of a device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceHealth {
    /// `None` if it does not know, or has not said so lately.
    pub is_healthy: Option<bool>,
    /// Printable, and at most 1,024 bytes.
    pub message: String,
}

/// By pool and device.
pub type HealthReport = BTreeMap<(String, String), DeviceHealth>;

/// Why a driver has not done as it was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DriverError {
    /// The call as a whole failed.
    #[error(transparent)]
    Call(#[from] podwright_grpc::Error),
    /// The driver's own words about the claim.
    #[error("{0}")]
    Refused(String),
    /// The answer is about other claims, or none.
    #[error("the answer leaves the claim out")]
    Skipped,
    /// A runtime could take such a name for something else, or pass over it.
    #[error("{0:?} is not the name of a CDI device")]
    BadCdiName(String),
    /// The plugin left during the call.
    #[error("the plugin has gone")]
    Gone,
}
