//! This node's pods for programs in any language, on Unix sockets.

mod api;
mod protobuf;
mod query;
mod reply;
mod socket;
#[cfg(test)]
mod tests;
mod watches;

pub use api::serve_pods_api;
pub use socket::PodsSocket;
