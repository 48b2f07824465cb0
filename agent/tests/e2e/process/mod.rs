//! `podwright run --runtime process`, and the contract of that runtime and of CRI.

mod commands;
mod contract;
mod host;
mod in_lab;
mod sessions;
mod standalone;

pub(crate) use host::Host;
