//! Dynamic resource allocation: has DRA drivers prepare the ResourceClaims of the node's pods.

mod allocator;
mod api;
mod checkpoint;
mod error;
mod ledger;
mod manager;
mod pod_claims;
mod slices;
mod turn;

pub use podwright_plugins::{Plugin, dra};

pub use self::{
    allocator::Claims,
    api::{ApiFailure, ResourceApi, ResourceClaim, Slices},
    pod_claims::{has_claims, is_met_by_claim},
};
