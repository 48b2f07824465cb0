#![doc = include_str!("../README.md")]

mod check;
mod cni;
mod config;
mod container;
mod forker;
mod helper;
mod node;
mod program;
mod resizing;
mod rootfs;
mod rootless;
mod runtime;
mod sandbox;
mod spec;
mod supervisor;
mod tool;
mod usage;
mod user_file;

pub use check::limitations;
pub use config::{Config, Handler};
pub use helper::run_helper;
pub use k8s_openapi;
pub use podwright_runtime;
pub use rootless::enter_user_namespace;
pub use runtime::OciRuntime;
pub use runtime_linux;
