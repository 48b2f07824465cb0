//! The plugins of DRA drivers, which make the devices of a ResourceClaim ready on the node.

mod client;
mod connection;
mod drivers;
mod handler;
mod health;
pub mod protocol;
mod service;
#[cfg(test)]
mod tests;

pub use self::{
    drivers::{Changes, Driver, Drivers, Presence},
    handler::{DraHandler, KIND},
    service::{ClaimRef, Device, DeviceHealth, DriverError, HealthReport, Service},
};
