//! What pods use. Nothing is measured until it is asked for.

mod files;
mod meter;
mod pods;

pub use meter::{Meter, Scope};
pub use pods::{PodUsage, RunUsage, VolumeUsage};
