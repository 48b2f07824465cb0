//! What the manager tells the cluster.

use std::{sync::Arc, time::SystemTime};

use k8s_openapi::api::core::v1::{ContainerImage, Pod, PodStatus};

use crate::eviction::Pressure;

/// A message for whoever writes to the API server. Those about one pod arrive in order.
///
/// Read the channel promptly and merge by UID: pods wait while it is full.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Report {
    /// The pod should have this status. It replaces any earlier one.
    ///
    /// It is sent when the status changes, and again when the source shows another one.
    #[non_exhaustive]
    Status {
        /// The pod as its source last gave it, with the status that it had there.
        pod: Arc<Pod>,
        /// The fields and conditions that a node owns. Those of others are left out, to be
        /// preserved by the writer.
        status: Arc<PodStatus>,
    },
    /// The Node should list these images. Until the first, it keeps those it has.
    Images(Arc<[ContainerImage]>),
    /// A pod under deletion has stopped and released its volumes. Once its last status is
    /// written, its object may be deleted.
    Terminated(Arc<Pod>),
    /// The pod with this UID has left its source. Nothing more needs to be written for it.
    Removed(String),
    /// Something happened that `kubectl describe` should show.
    Event(Event),
    /// The same, about the Node.
    #[non_exhaustive]
    NodeEvent {
        /// Whether it is a warning.
        severity: Severity,
        /// Such as `EvictionThresholdMet`.
        reason: String,
        /// For people.
        message: String,
    },
    /// The Node should have these pressure conditions. Until the first, it keeps those it has.
    Pressure(Pressure),
    /// Whether the machine is shutting down, so that the Node is not ready.
    ShuttingDown(bool),
}

/// An event about a pod, with one of the kubelet's reasons where it has one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The pod.
    pub pod: Arc<Pod>,
    /// The container concerned, as in `spec.containers{web}`.
    pub field_path: Option<String>,
    /// Whether it is a warning.
    pub severity: Severity,
    /// Such as `Pulled`.
    pub reason: String,
    /// For people.
    pub message: String,
    /// When it happened.
    pub time: SystemTime,
}

impl Event {
    /// An event about the whole pod that happens now.
    pub fn new(
        pod: Arc<Pod>,
        severity: Severity,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            pod,
            field_path: None,
            severity,
            reason: reason.into(),
            message: message.into(),
            time: SystemTime::now(),
        }
    }
}

/// An event's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Severity {
    /// Things go as planned.
    Normal,
    /// Something failed.
    Warning,
}
