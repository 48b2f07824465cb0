//! A [`Runtime`](podwright_runtime::Runtime) that speaks CRI v1 to containerd or CRI-O.
//!
//! Its labels, annotations and cgroup paths are the kubelet's, so each can adopt the other's pods.
//!
//! ```
//! let config = runtime_cri::Config::new("unix:///run/containerd/containerd.sock")?;
//! // It connects on first use, and again whenever the connection is lost.
//! let runtime = runtime_cri::CriRuntime::new(config);
//! # Ok::<(), runtime_cri::InvalidEndpoint>(())
//! ```

mod aborted;
mod cgroups;
mod client;
mod config;
mod environment;
mod exec;
mod exits;
mod features;
mod holder;
mod images;
mod labels;
mod observe;
mod operations;
mod processes;
mod request;
mod runtime;
mod stragglers;
mod usage;

#[allow(unreachable_pub, clippy::enum_variant_names, reason = "generated code")]
mod cri {
    include!(concat!(env!("OUT_DIR"), "/runtime.v1.rs"));
}

pub use config::{Budget, CgroupDriver, Config, Endpoint, InvalidEndpoint};
pub use k8s_openapi;
pub use podwright_runtime;
pub use runtime::CriRuntime;
