//! The pods of one Kubernetes node, as a stream of updates that misses nothing.
//!
//! ```no_run
//! use pod_source::{PodFilter, PodSource, kube};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = kube::Client::try_default().await?;
//! let source = PodSource::builder().api(client, PodFilter::node("node-1")).build()?;
//! let mut updates = source.subscribe();
//! tokio::spawn(source.run());
//! while let Some(update) = updates.recv().await {
//!     for pod in &update.pods {
//!         println!("{} {:?}", update.op.as_str(), pod.metadata.name);
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! The application chooses the Kubernetes API version and the TLS provider:
//!
//! ```toml
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = { version = "5.3", default-features = false, features = ["client", "rustls-tls", "ring"] }
//! ```
//!
//! # The contract
//! - A source's first message is one ADD with all its pods, even if there are none.
//! - For each UID the order is ADD, any number of UPDATEs, REMOVE.
//! - A pod that is replaced under the same name is a REMOVE and then an ADD.
//! - After an outage comes exactly the difference. A failed or partial read removes nothing.
//! - A slow subscriber delays nobody else. What it has not taken is merged by UID.
//!
//! With the `file` feature, [`Builder::files`] adds static pods from manifests to the same stream.
//!
//! A [`Reader`] answers "whose is this?" by UID, name, IP or container ID, and a [`Feed`] stands
//! in for the cluster in a consumer's tests.

#[cfg(feature = "api")]
mod api;
mod backlog;
mod builder;
#[cfg(any(feature = "api", feature = "file"))]
mod decode;
mod error;
mod feed;
#[cfg(feature = "file")]
mod file;
mod handle;
mod hub;
mod index;
mod reader;
mod source;
mod subscriber;
mod transform;
mod update;

#[cfg(feature = "api")]
pub use api::PodFilter;
pub use builder::Builder;
pub use error::{ConfigError, Unavailable};
pub use feed::Feed;
#[cfg(feature = "file")]
pub use file::{ExistingPod, ManifestProblem, Manifests};
pub use handle::{Handle, Health};
pub use index::PodKey;
pub use k8s_openapi;
pub use podwright_core::Source;
pub use reader::Reader;
#[cfg(feature = "http2")]
pub use resource_watch::http2_client;
#[cfg(feature = "api")]
pub use resource_watch::{self, kube};
pub use source::PodSource;
pub use subscriber::Updates;
pub use update::{Changes, Op, PodEntry, PodUpdate, Removal, UnreadablePod};

/// Locks data that is valid after every statement, so that a panic elsewhere does not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
