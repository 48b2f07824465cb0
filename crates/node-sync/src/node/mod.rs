//! The Node object and its Lease.

pub(crate) mod health;
pub(crate) mod lease;
mod offers;
mod patch;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use pod_manager::{Lookup, Subscription};

pub(crate) use self::writer::Writer;

/// The Node as last seen, if it exists.
pub(crate) fn current(node: &mut Subscription<Node>) -> Option<Arc<Node>> {
    match &*node.borrow_and_update() {
        Lookup::Present(node) => Some(Arc::clone(node)),
        _ => None,
    }
}

/// Waits for the next change, which is for ever once the watch has ended.
pub(crate) async fn changed<T>(subject: &mut tokio::sync::watch::Receiver<T>) {
    if subject.changed().await.is_err() {
        std::future::pending().await
    }
}
