//! A list/watch of any Kubernetes resource that misses nothing.
//!
//! A [`Watch`] remembers what it has told you. Whenever it has to list again, it reports the
//! difference, so a deletion that happened during an outage still arrives. It retries every
//! failure by itself, and never removes anything because of a failed or partial read.
//!
//! ```no_run
//! use resource_watch::{Event, Query, Watch, k8s_openapi::api::core::v1::ConfigMap};
//!
//! # async fn example(client: resource_watch::kube::Client) {
//! let mut watch = Watch::<ConfigMap>::new(client, Query::all().namespace("web").name("settings"));
//! loop {
//!     match watch.next().await {
//!         Event::Failed(error) => eprintln!("{error}"),
//!         _ => println!("now: {:?}", watch.objects().next()),
//!     }
//! }
//! # }
//! ```
//!
//! An [`Accessor`] shares one watch among readers and named handlers, each with a [`WorkQueue`] of
//! its own, and routes the events of owned objects to their owners.
//!
//! A watch spawns no task: it works while it is polled, and ends when it is dropped. The
//! application chooses the `k8s-openapi` version feature and the TLS provider.

mod accessor;
mod backoff;
mod cache;
#[cfg(feature = "http2")]
mod client;
mod engine;
mod error;
mod event;
mod health;
mod namespaces;
mod owners;
mod query;
mod queue;
mod transport;
mod watch;
mod wire;

pub use accessor::{Accessor, Change, Feed, Handler, HandlerError, Key, ReadError};
#[cfg(feature = "http2")]
pub use client::{CredentialError, http2_client};
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use health::{Health, Monitor};
pub use k8s_openapi;
pub use kube;
pub use namespaces::{NamespaceControl, NamespaceEvent, NamespaceSet};
pub use owners::{Owner, OwnerChains};
pub use query::Query;
pub use queue::{QueueStats, Retry, Work, WorkQueue};
pub use watch::Watch;
pub use wire::ObjectId;

/// Locks data that is valid after every statement, so that a panic elsewhere does not spread.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
