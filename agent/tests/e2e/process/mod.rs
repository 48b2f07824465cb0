//! `podwright run --runtime process`, and the contract of both runtimes.

mod commands;
mod contract;
mod host;
mod in_lab;
mod sessions;
mod standalone;
