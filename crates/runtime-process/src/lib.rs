#![doc = include_str!("../README.md")]

mod config;
mod launch;
mod mount_points;
mod mounts;
mod record;
mod refusal;
mod rights;
mod runtime;
mod spawn;
mod supervisor;

pub use config::Config;
pub use k8s_openapi;
pub use podwright_runtime;
pub use refusal::TAINT_KEY;
pub use runtime::ProcessRuntime;
pub use supervisor::{SUPERVISE, supervise};
