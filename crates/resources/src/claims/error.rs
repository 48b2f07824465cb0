//! Why a pod's claims cannot be prepared or unprepared. Where the kubelet has words, these are its.

use std::io;

use podwright_plugins::dra::DriverError;

use super::api::ApiFailure;

#[derive(Debug, thiserror::Error)]
pub(super) enum ClaimError {
    #[error("the ResourceClaim for {0} has not been created from its template yet")]
    NotCreated(String),
    #[error("fetch ResourceClaim {0}: {1}")]
    Fetch(String, #[source] ApiFailure),
    #[error("ResourceClaim {0} has not been prepared")]
    NotPrepared(String),
    #[error("ResourceClaim {0} was not created for this pod (pod is not owner)")]
    NotOwned(String),
    #[error("the pod is not allowed to use ResourceClaim {0}, which is not reserved for it")]
    NotReserved(String),
    #[error("ResourceClaim {0}: not allocated")]
    NotAllocated(String),
    #[error("old ResourceClaim with same name {name} and different UID {uid} still exists")]
    Replaced { name: String, uid: String },
    #[error("device {0} is still prepared for a pod that has been deleted")]
    DeviceInUse(String),
    #[error("DRA driver {0} is not registered")]
    NotRegistered(String),
    #[error("DRA driver {driver}, ResourceClaim {claim}: {source}")]
    Driver { driver: String, claim: String, source: DriverError },
    #[error("checkpoint ResourceClaim state: {0}")]
    Checkpoint(#[from] io::Error),
}
