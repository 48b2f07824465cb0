//! Puts a container on its CPUs before it starts, and takes all others off them.

use podwright_resources::Starting;

use super::RETRY_BACKOFF;
use crate::{context::PodContext, plan::Failure, runtime::Cpuset};

/// The result is to be kept until the runtime has answered the start.
pub(super) async fn before_start(
    context: &PodContext,
    name: &str,
    id: &str,
    created_with: Option<Cpuset>,
) -> Result<Option<Starting>, Failure> {
    let Some(pinning) = context.node.allocators.pinning() else { return Ok(None) };
    match Box::pin(pinning.before_start(&context.pod(), name, id, created_with)).await {
        Ok(starting) => Ok(Some(starting)),
        Err(warning) => {
            context.warn(Some(name), warning.reason, warning.to_string()).await;
            Err(Failure::quiet(RETRY_BACKOFF))
        }
    }
}
