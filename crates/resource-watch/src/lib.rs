#![doc = include_str!("../README.md")]

mod accessor;
mod backoff;
mod cache;
#[cfg(feature = "http2")]
mod client;
mod engine;
mod error;
mod event;
mod health;
mod key;
mod namespaces;
mod owners;
mod query;
mod queue;
mod transport;
mod watch;
mod wire;

pub use accessor::{Accessor, Change, Feed, Handler, HandlerError, ReadError};
#[cfg(feature = "http2")]
pub use client::{CredentialError, http2_client};
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use health::{Health, Monitor};
pub use k8s_openapi;
pub use key::{Key, ObjectId};
pub use kube;
pub use namespaces::{NamespaceControl, NamespaceEvent, NamespaceSet};
pub use owners::{LabelCache, Owner, OwnerChains};
use podwright_core::sync::lock;
pub use query::Query;
pub use queue::{QueueStats, Retry, Work, WorkQueue};
pub use watch::Watch;
