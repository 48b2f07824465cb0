//! Device plugins, which speak `v1beta1`.
//!
//! A plugin registers in one of two ways: it calls `kubelet.sock` in its [`Folder`], or it puts a
//! socket in the [`Registry`](crate::Registry). [`Connections`] follows the plugins of both ways,
//! and tells an [`Observer`] of their devices.

mod api;
mod client;
mod connections;
mod folder;
#[cfg(test)]
mod tests;

pub use self::{
    api::*,
    client::{DevicePlugin, Error},
    connections::{Connections, Listing, Observer, RegistrationError, is_extended_resource},
    folder::Folder,
};
