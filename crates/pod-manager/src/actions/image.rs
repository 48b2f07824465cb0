//! Makes a container's image present, as its pull policy says, and sees that the pod may use it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Container;
use podwright_core::{backoff::Backoff, duration::go_format, pod::text};
use tokio::time::{Instant, timeout};

use super::{refuse, unless_away};
use crate::{
    context::PodContext,
    plan::{Failure, find_status},
    pulls::{Pulled, is_unreachable},
    registry::{self, ImageName, Logins},
    runtime::{Image, RuntimeError, SandboxSpec},
};

const BACKOFF: Backoff = Backoff::from_secs(10, 300);
/// How long an offline node waits for a pull that it can do without. A dead link gives no error.
const OFFLINE_PATIENCE: Duration = Duration::from_secs(15);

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
        Err(why) => {
            return Err(fail("InspectFailed", "InvalidImageName", why.to_string(), BACKOFF).await);
        }
    };
    let mut wanted = Wanted { context, container, name, logins: None };
    if policy == "Always" {
        return wanted.pull_or_reuse(sandbox).await;
    }
    match wanted.present(&sandbox.handler).await {
        Ok(Some(image)) => {
            let message = format!("Container image {written:?} already present on machine");
            wanted.event("Pulled", message).await;
            Ok(image)
        }
        // The same words whether it is absent or another's, which is not for this pod to know.
        Ok(None) if policy == "Never" => {
            let message =
                format!("Container image {written:?} is not present with pull policy of Never");
            Err(fail("ErrImageNeverPull", "ErrImageNeverPull", message, Backoff::from_secs(10, 10))
                .await)
        }
        Ok(None) => wanted.pull_or_reuse(sandbox).await,
        Err(error) => {
            let message = format!("Failed to inspect image {written:?}: {}", unless_away(error)?);
            Err(fail("InspectFailed", "ImageInspectError", message, BACKOFF).await)
        }
    }
}

/// The image of one container.
struct Wanted<'a> {
    context: &'a PodContext,
    container: &'a Container,
    name: ImageName,
    /// Kept between a check and a pull, since a plugin may have been run for them.
    logins: Option<Logins>,
}

impl Wanted<'_> {
    /// The image, if it is on the node and the pod may use it.
    async fn present(&mut self, handler: &str) -> Result<Option<Image>, RuntimeError> {
        let node = &self.context.node;
        let Some(image) = node.runtime.image_for(self.name.as_str(), handler).await? else {
            return Ok(None);
        };
        if node.pulls.records.admit(&image, &self.name, &[]).await {
            return Ok(Some(image));
        }
        // What a container has run stays its own, whatever has become of its logins or of the tag.
        let last = self.last_run().await?;
        if last.as_ref().is_some_and(|last| last.id == image.id) {
            return Ok(last);
        }
        let logins = self.logins().await;
        let is_admitted = node.pulls.records.admit(&image, &self.name, &logins.found).await;
        self.logins = Some(logins);
        Ok(if is_admitted { Some(image) } else { last })
    }

    /// The very image that the container last ran, unless its spec has come to name another.
    async fn last_run(&self) -> Result<Option<Image>, RuntimeError> {
        let (snapshot, container) = (self.context.snapshot(), self.container);
        let run = snapshot.observed.newest_run(&container.name);
        if let Some(id) = run.and_then(|run| run.volume_images.get(text(&container.image))) {
            return self.context.node.runtime.image(id).await;
        }
        // The runtime may have lost its containers at a reboot.
        let status = find_status(&snapshot.status, &container.name);
        let last = run.map(|run| (&run.image_id, &run.image, run.spec_image.as_ref()));
        let last = last.or(status.map(|status| (&status.image_id, &status.image, None)));
        let Some((id, shown_as, asked_as)) = last.filter(|(id, ..)| !id.is_empty()) else {
            return Ok(None);
        };
        let is_wanted =
            |name: &String| ImageName::parse(name).is_ok_and(|it| self.name.may_resolve_to(&it));
        Ok(self.context.node.runtime.image(id).await?.filter(|image| match asked_as {
            Some(name) => name == text(&container.image),
            None => image.names.iter().chain([shown_as]).any(is_wanted),
        }))
    }

    async fn logins(&mut self) -> Logins {
        if let Some(logins) = self.logins.take() {
            return logins;
        }
        let PodContext { node, references, .. } = self.context;
        let (pod, config) = (self.context.pod(), &node.config);
        registry::logins(
            &self.name,
            &pod,
            &config.root_dir,
            &config.credential_providers,
            references,
        )
        .await
    }

    async fn pull_or_reuse(&mut self, sandbox: &SandboxSpec) -> Result<Image, Failure> {
        let (context, container) = (self.context, self.container);
        let written = text(&container.image);
        let fallback = match context.node.cluster.is_offline() {
            true => self.last_run().await.or_else(|error| unless_away(error).map(|_| None))?,
            false => None,
        };
        let patience = if fallback.is_some() { OFFLINE_PATIENCE } else { Duration::MAX };
        let late = |_| Err(RuntimeError::TimedOut(format!("it took more than {patience:?}")));
        let error = match timeout(patience, self.pull(sandbox)).await.unwrap_or_else(late) {
            Ok(image) => return Ok(image),
            Err(error) => unless_away(error)?,
        };
        let message = format!("Failed to pull image {written:?}: {error}");
        context.warn(Some(&container.name), "Failed", message).await;
        if let Some(image) = fallback.filter(|_| is_unreachable(&error)) {
            let message = format!(
                "Container image {written:?} is used as it last ran ({}), since the node is offline",
                image.id
            );
            self.event("Pulled", message).await;
            return Ok(image);
        }
        let reason = Failure::PULL_REASON;
        Err(refuse(context, &container.name, reason, reason, error.to_string(), BACKOFF).await)
    }

    async fn pull(&mut self, sandbox: &SandboxSpec) -> Result<Image, RuntimeError> {
        let Logins { found, unreadable } = self.logins().await;
        let (pulls, written) = (&self.context.node.pulls, text(&self.container.image));
        if !unreadable.is_empty() {
            let names = unreadable.join(", ");
            let message = format!(
                "Unable to retrieve some image pull secrets ({names}); attempting to pull the image may not succeed."
            );
            self.context.warn(None, "FailedToRetrieveImagePullSecret", message).await;
        }

        self.event("Pulling", format!("Pulling image {written:?}")).await;
        let began = Instant::now();
        let intent = pulls.records.intend(&self.name, &found).await;
        // A full disk may hold up a new pod, but not one that has been running.
        let outcome = match &intent.unsaved {
            Some(error) if !matches!(self.last_run().await, Ok(Some(_))) => {
                Err(RuntimeError::Failed(format!("cannot record the pull: {error}")))
            }
            _ => {
                let logins = found.iter().map(|login| login.credentials.clone()).collect();
                pulls.pull(self.name.as_str(), logins, sandbox).await
            }
        };
        if let Err(RuntimeError::Failed(_)) = outcome {
            pulls.records.failed(intent).await;
            return outcome.map(|pulled| pulled.image);
        }
        let Pulled { image, login, took } = outcome?;
        pulls.records.pulled(intent, &image, &self.name, found.get(login)).await;
        let (took, waited, size) = (go_format(took), go_format(began.elapsed()), image.size);
        let message = format!(
            "Successfully pulled image {written:?} in {took} ({waited} including waiting). Image size: {size} bytes."
        );
        self.event("Pulled", message).await;
        Ok(image)
    }

    async fn event(&self, reason: &str, message: String) {
        self.context.inform(Some(&self.container.name), reason, message).await;
    }
}
