//! End-to-end tests, on a real control plane and a real containerd. See `docs/reference/testing.md`.
//!
//! They share one binary, which is linked once, and one cluster.

mod built_in;
mod csi;
mod differential;
mod dra;
mod image_store;
mod join;
mod lab;
mod lookups;
mod node;
mod node_api;
mod observer;
mod offline;
mod pods;
mod private_images;
mod process;
mod resources;
mod service;
mod source;
mod static_pods;
mod support;
mod swap;
mod volumes;
