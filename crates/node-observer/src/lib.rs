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
mod settings;
mod status;

pub use kube;
pub use markers::ProbeMarkers;
pub use observer::{Builder, Error, Observer};
pub use pod_source;
pub use podwright_runtime as runtime;
pub use status::Status;
pub use tracing::Level;

use self::{context::Context, field::FieldError, settings::Settings, status::Blocker};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Locks data that is valid after every statement, so that a panic elsewhere does not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
