//! The pods of one Kubernetes node, as a stream of updates that misses nothing.

mod update;

pub use k8s_openapi;
pub use update::{Changes, Op, PodEntry, PodUpdate, Removal, Source, UnreadablePod};
