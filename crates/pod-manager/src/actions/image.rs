//! Makes a container's image present, as its pull policy says.

use k8s_openapi::api::core::v1::Container;
use tokio::time::Instant;

use super::{container::refuse, unless_away};
use crate::{
    Severity,
    context::PodContext,
    plan::Failure,
    pod::text,
    registry::{self, ImageName},
    runtime::{Image, SandboxSpec},
    time::{Backoff, go_format},
};

const BACKOFF: Backoff = Backoff::from_secs(10, 300);

pub(super) async fn ensure(
    context: &PodContext,
    container: &Container,
    sandbox: &SandboxSpec,
) -> Result<Image, Failure> {
    let (written, policy) = (text(&container.image), text(&container.image_pull_policy));
    let fail = async |event: &str, reason: &str, message: String, backoff| {
        context.warn(Some(&container.name), event, message.clone()).await;
        refuse(context, &container.name, reason, reason, message, backoff).await
    };
    let name = match ImageName::parse(written) {
        Ok(name) => name,
        Err(why) => return Err(fail("InspectFailed", "InvalidImageName", why, BACKOFF).await),
    };
    if policy == "Always" {
        return pull(context, container, &name, sandbox).await;
    }
    match context.node.runtime.image(name.as_str()).await {
        Ok(Some(image)) => {
            let message = format!("Container image {written:?} already present on machine");
            context.event(Some(&container.name), Severity::Normal, "Pulled", message).await;
            Ok(image)
        }
        Ok(None) if policy == "Never" => {
            let message =
                format!("Container image {written:?} is not present with pull policy of Never");
            Err(fail("ErrImageNeverPull", "ErrImageNeverPull", message, Backoff::from_secs(10, 10))
                .await)
        }
        Ok(None) => pull(context, container, &name, sandbox).await,
        Err(error) => {
            let message = format!("Failed to inspect image {written:?}: {}", unless_away(error)?);
            Err(fail("InspectFailed", "ImageInspectError", message, BACKOFF).await)
        }
    }
}

async fn pull(
    context: &PodContext,
    container: &Container,
    name: &ImageName,
    sandbox: &SandboxSpec,
) -> Result<Image, Failure> {
    let (about, written) = (Some(container.name.as_str()), text(&container.image));
    let (logins, unread) =
        registry::credentials(name, &sandbox.pod, &context.node.config, &context.references).await;
    if !unread.is_empty() {
        let names = unread.join(", ");
        let message = format!(
            "Unable to retrieve some image pull secrets ({names}); attempting to pull the image may not succeed."
        );
        context.warn(None, "FailedToRetrieveImagePullSecret", message).await;
    }

    context.event(about, Severity::Normal, "Pulling", format!("Pulling image {written:?}")).await;
    let began = Instant::now();
    match context.node.pulls.pull(name.as_str(), logins, sandbox).await {
        Ok(pulled) => {
            let (took, waited, size) =
                (go_format(pulled.took), go_format(began.elapsed()), pulled.image.size);
            let message = format!(
                "Successfully pulled image {written:?} in {took} ({waited} including waiting). Image size: {size} bytes."
            );
            context.event(about, Severity::Normal, "Pulled", message).await;
            Ok(pulled.image)
        }
        Err(error) => {
            let why = unless_away(error)?.to_string();
            context.warn(about, "Failed", format!("Failed to pull image {written:?}: {why}")).await;
            Err(refuse(
                context,
                &container.name,
                Failure::PULL_REASON,
                Failure::PULL_REASON,
                why,
                BACKOFF,
            )
            .await)
        }
    }
}
