//! The source against a scripted API server, on a paused clock: hours pass in milliseconds.

mod cluster;
mod consumer;
mod contract;
mod faults;
mod lookups;
mod model;
mod namespaces;
mod server;
mod shapes;
mod subscribers;
