//! Runs a node's pods on a container runtime, as the kubelet does.

mod cluster;
mod config;
mod layout;
mod pod;
mod pods;
pub mod quantity;
mod references;
mod report;
pub mod runtime;

pub use async_trait::async_trait;
pub use cluster::{Cluster, ClusterError, Lookup, Subscription, Token};
pub use config::{Allocatable, Config};
pub use k8s_openapi;
pub use pods::{ManagedPod, PodSnapshot, Pods};
pub use report::{Event, Report, Severity};
