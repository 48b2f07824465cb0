#![doc = include_str!("../README.md")]

mod aborted;
mod cdi;
mod client;
mod config;
mod cpusets;
mod driver;
mod environment;
mod exec;
mod exits;
mod features;
mod forgotten;
mod holder;
mod labels;
mod observe;
mod relist;
mod request;
mod runtime;
mod stragglers;
#[cfg(test)]
mod tests;
mod usage;

#[allow(unreachable_pub, clippy::enum_variant_names, reason = "generated code")]
mod cri {
    include!(concat!(env!("OUT_DIR"), "/runtime.v1.rs"));
}

pub use config::{Config, Endpoint, InvalidEndpoint};
pub use k8s_openapi;
pub use podwright_runtime;
pub use runtime::CriRuntime;
pub use runtime_linux;
