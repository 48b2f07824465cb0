#![doc = include_str!("../README.md")]

mod cdi;
pub mod csi;
pub mod device;
pub mod dra;
pub mod pod_resources;
mod registered;
pub mod registration;
mod registry;
mod sockets;
#[cfg(test)]
mod tests;

pub use async_trait::async_trait;
pub use registered::Registered;
pub use registration::{Handler, HandlerError, Plugin};
pub use registry::Registry;
