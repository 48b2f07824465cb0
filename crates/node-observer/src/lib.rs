#![doc = include_str!("../README.md")]

mod context;
#[cfg(test)]
mod crds;
mod field;
mod hooks;
mod invalid;
mod labels;
mod markers;
mod node_config;
mod observer;
mod pods_service;
mod settings;
mod status;

pub use kube;
pub use markers::ProbeMarkers;
pub use observer::{Builder, Error, Observer};
pub use pod_source;
pub use pods_service::{PodsSocket, serve_pods_api};
use podwright_core::sync::lock;
pub use podwright_runtime as runtime;
pub use status::Status;
pub use tracing::Level;

use self::{context::Context, field::FieldError, settings::Settings, status::Blocker};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
