//! Acts on the pods of one node, beside any kubelet. It never starts or stops a pod.
//!
//! ```no_run
//! use node_observer::{Observer, kube};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = kube::Client::try_default().await?;
//! let observer = Observer::builder(client, "node-1").node_config().build()?;
//! let status = observer.status();
//! tokio::spawn(observer.run());
//! println!("waiting for {:?}", status.blockers());
//! # Ok(()) }
//! ```
//!
//! Each part is off until the [`Builder`] turns it on. They share one watch on the node's pods.
//! The application chooses the `k8s-openapi` version feature and the TLS provider.

mod context;
#[cfg(test)]
mod crds;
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
pub use pod_manager;
pub use pod_source;
pub use status::Status;
pub use tracing::Level;

use self::{context::Context, settings::Settings, status::Blocker};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Locks data that is valid after every statement, so that a panic elsewhere does not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
