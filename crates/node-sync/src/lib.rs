#![doc = include_str!("../README.md")]

mod api;
mod certificates;
mod cluster;
mod config;
pub mod credentials;
mod csi;
mod dra;
mod events;
#[cfg(test)]
mod fake;
mod host_ips;
mod json;
mod mirror;
mod node;
mod offline;
mod path;
mod retry;
mod reviews;
mod status;
mod sync;

pub use certificates::CertificateError;
pub use cluster::ApiCluster;
pub use config::Config;
pub use dra::DraClient;
pub use host_ips::follow_host_ips;
pub use k8s_openapi;
pub use kube;
pub use offline::OfflineCopy;
pub use pod_manager;
pub use reviews::Reviews;
pub use sync::NodeSync;
