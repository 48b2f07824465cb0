#![doc = include_str!("../README.md")]

mod atomic;
mod certificate;
mod claim;
mod cleanup;
pub mod csi;
mod disk;
mod durations;
mod error;
mod host;
mod json;
mod live;
mod manager;
mod metrics;
mod mount;
mod mounts;
mod nested;
mod operations;
mod paths;
mod plugin;
mod plugins;
mod pod;
mod read;
mod receipt;
mod refusal;
mod sub_path;
#[cfg(test)]
mod tests;
mod token;
mod tree;
mod visible;

pub use certificate::{CertificateRequest, PodCertificate};
pub use claim::claim_name;
pub use cleanup::{release, remove_pod_dir, unsupported_on_disk};
pub use disk::in_turn;
pub use durations::operations_metric;
pub use error::Error;
pub use host::{HostError, Token, VolumeHost};
pub use live::Figures;
pub use manager::Volumes;
pub use metrics::{Location, Measurable, measurable};
pub use mount::is_mounted;
pub use operations::{VolumeCount, count_volumes};
pub use plugins::empty_dir::{has_size_limits, over_limit};
pub use read::read_file;
pub use refusal::refusal;
pub use token::{projected_token_request, token_request};
