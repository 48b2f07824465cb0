#![doc = include_str!("../README.md")]

mod auth;
mod config;
mod connection;
mod health;
mod listener;
mod local;
mod logs;
mod node_logs;
mod pipe;
mod pod_resources;
mod reply;
mod route;
mod server;
mod serving_certificate;
mod session;
mod stats;

pub use async_trait::async_trait;
pub use auth::{ReviewError, Reviewer};
pub use config::{Authorization, Config};
pub use k8s_openapi;
pub use listener::listen;
pub use local::LocalServer;
pub use pod_manager;
pub use pod_resources::PodResourcesServer;
pub use rustls;
pub use server::{ReadOnlyServer, Server, SetupError};
pub use serving_certificate::{CertificateFileError, ServingCertificate, read_chain};
pub use stats::{Exposition, Kind, Stats};
