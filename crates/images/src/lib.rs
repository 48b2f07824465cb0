#![doc = include_str!("../README.md")]

mod archive;
mod config;
mod digest;
mod disk;
mod error;
mod fetch;
mod layer;
mod manifest;
mod name;
mod registry;
mod store;

pub use config::Config;
pub use error::Error;
pub use fetch::Progress;
pub use manifest::ImageConfig;
pub use store::{Lease, Store};
