//! Runs a node's pods on a container runtime, as the kubelet does.

mod admission;
mod cluster;
mod config;
mod env;
mod handlers;
mod layout;
mod network;
mod pod;
mod pods;
pub mod quantity;
mod references;
mod registry;
mod report;
pub mod runtime;
mod support;
#[cfg(test)]
mod test_cluster;
mod text_file;
mod volumes;

pub use async_trait::async_trait;
pub use cluster::{Cluster, ClusterError, Lookup, Subscription, Token};
pub use config::{Allocatable, Config};
pub use k8s_openapi;
pub use pods::{ManagedPod, PodSnapshot, Pods};
pub use report::{Event, Report, Severity};
