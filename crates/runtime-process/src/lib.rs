#![doc = include_str!("../README.md")]

mod config;
mod control;
mod damage;
mod errors;
#[cfg(test)]
mod fixture;
mod id;
mod launch;
mod mount_points;
mod observe;
mod processes;
mod record;
mod refusal;
mod rights;
mod runtime;
mod shutdown;
mod store;
mod supervisor;
mod usage;

pub use config::Config;
pub use k8s_openapi;
pub use podwright_runtime;
pub use refusal::TAINT_KEY;
pub use runtime::ProcessRuntime;
pub use supervisor::{SUPERVISE, supervise};
