#![doc = include_str!("../README.md")]

#[cfg(feature = "api")]
mod api;
mod backlog;
mod builder;
mod cache;
mod decode;
mod error;
mod feed;
#[cfg(feature = "file")]
mod file;
mod handle;
mod index;
mod pod_json;
mod print;
mod reader;
mod record;
mod shape;
mod source;
mod subscriber;
mod transform;
mod update;
mod view;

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
pub use pod_json::PodJson;
pub use podwright_core::Source;
use podwright_core::sync::lock;
pub use reader::Reader;
#[cfg(feature = "http2")]
pub use resource_watch::http2_client;
#[cfg(feature = "api")]
pub use resource_watch::{self, kube};
pub use shape::Shape;
pub use source::PodSource;
pub use subscriber::Updates;
pub use update::{Changes, Op, PodEntry, PodUpdate, Removal, UnreadablePod};
pub use view::{ContainerKind, ContainerView, OwnerView, PodView};
