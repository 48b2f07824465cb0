//! What pods use. Nothing is measured until it is asked for.

mod files;
mod meter;
mod pods;
mod volumes;

pub use meter::{Meter, Scope};
pub use pods::{PodUsage, RunUsage, VolumeUsage};
pub use volumes::volume_counts;
