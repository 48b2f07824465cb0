//! This node's pods for programs in any language, on Unix sockets.

mod api;
mod protobuf;
#[cfg(test)]
mod tests;
mod watches;

pub use api::serve_pods_api;
