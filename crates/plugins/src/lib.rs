#![doc = include_str!("../README.md")]

pub mod csi;
pub mod dra;
mod registered;
pub mod registration;
mod registry;
mod sockets;

pub use async_trait::async_trait;
pub use registered::Registered;
pub use registration::{Handler, HandlerError, Plugin};
pub use registry::Registry;
