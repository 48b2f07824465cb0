#![doc = include_str!("../README.md")]

mod actions;
mod actuated_state;
mod admission;
mod cluster;
mod config;
mod context;
mod env;
pub mod eviction;
mod eviction_manager;
mod files;
mod housekeeping;
mod layout;
mod local_cluster;
mod manager;
mod metrics;
mod network;
mod plan;
mod pod_watch;
mod pods;
mod pulls;
mod references;
mod registry;
mod report;
pub mod rotated;
mod security;
mod shutdown;
#[cfg(test)]
mod simulation;
mod support;
pub mod takeover;
mod termination;
#[cfg(test)]
mod test_cluster;
mod text_file;
mod time;
pub mod usage;
mod user_namespaces;
mod volume_host;
mod worker;

pub use async_trait::async_trait;
pub use cluster::{Cluster, ClusterError, Lookup, Subscription};
pub use config::Config;
pub use housekeeping::{Housekeeper, Housekeeping};
pub use k8s_openapi;
pub use local_cluster::LocalCluster;
pub use manager::{Heartbeat, PodManager};
pub use metrics::{Metrics, ProbeMetrics};
pub use pod_source;
pub use pod_watch::{PodChanges, PodWatch};
pub use pods::{ManagedPod, PodSnapshot, Pods};
pub use podwright_resources::{self as resources, Allocatable};
pub use podwright_runtime as runtime;
pub use podwright_volumes::{CertificateRequest, HostError, PodCertificate, Token, csi};
pub use registry::{
    CredentialProvider, ImageVerification, TokenAttributes, node_logins::node_logins,
};
pub use report::{Event, Report, Severity};
pub use shutdown::Shutdown;
