//! Changing the CPU and memory of containers while they run.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::Source;

use crate::RuntimeError;

/// A runtime that resizes running containers.
///
/// The manager calls [`grow_pod`](Self::grow_pod), then
/// [`resize_container`](Self::resize_container) for each container that changes, and at last
/// [`fit_pod`](Self::fit_pod). Each sets a level, and may be repeated.
#[async_trait]
pub trait Resizing: Sync {
    /// Raises the limits that the pod's containers share to the pod's size, and lowers none.
    async fn grow_pod(&self, _resized: &Resized<'_>) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// Gives the running container with this ID the requests and limits of `container`.
    async fn resize_container(
        &self,
        resized: &Resized<'_>,
        id: &str,
        container: &Container,
    ) -> Result<(), RuntimeError>;

    /// Sets the limits that the containers share to the pod's size. It fails rather than have a
    /// process killed for lack of memory.
    async fn fit_pod(&self, _resized: &Resized<'_>) -> Result<(), RuntimeError> {
        Ok(())
    }
}

/// A pod that is being resized.
#[derive(Clone, Copy, Debug)]
pub struct Resized<'a> {
    /// The pod, at its new size.
    pub pod: &'a Pod,
    /// Where it came from.
    pub source: Source,
    /// The ID of its sandbox.
    pub sandbox_id: &'a str,
}
