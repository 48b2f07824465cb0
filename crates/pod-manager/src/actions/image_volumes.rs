//! Makes the images of a container's image volumes present.

use k8s_openapi::api::core::v1::Container;
use podwright_core::pod::{PodExt, items};

use super::image;
use crate::{
    context::PodContext,
    plan::Failure,
    registry::ImageName,
    runtime::{ContainerSpec, ImageMount, SandboxSpec},
};

/// Gives each mount of an image that image's ID. The pod's right to it is checked as for a
/// container's own image.
pub(super) async fn resolve(
    context: &PodContext,
    sandbox: &SandboxSpec,
    mut spec: ContainerSpec,
) -> Result<ContainerSpec, Failure> {
    let mut resolved = Vec::<(&str, String)>::new();
    let wanted = items(&spec.container.volume_mounts).iter();
    for (wanted, mount) in wanted.zip(&mut spec.mounts) {
        let Some(ImageMount { reference, id, .. }) = &mut mount.image else { continue };
        // Two mounts of a volume show one image, even if its tag moves between two pulls.
        if let Some((_, known)) = resolved.iter().find(|(volume, _)| *volume == wanted.name) {
            id.clone_from(known);
            continue;
        }
        let volume = items(&sandbox.pod.spec().volumes).iter().find(|it| it.name == wanted.name);
        let policy = volume.and_then(|volume| volume.image.as_ref()?.pull_policy.clone());
        let as_container = Container {
            name: spec.container.name.clone(),
            image: Some(reference.clone()),
            image_pull_policy: policy.or_else(|| default_policy(reference)),
            ..Container::default()
        };
        let image = Box::pin(image::ensure(context, &as_container, sandbox)).await;
        *id = image.map_err(|failure| naming(&wanted.name, failure))?.id;
        resolved.push((&wanted.name, id.clone()));
    }
    Ok(spec)
}

/// No API server has given a static pod's volume its policy.
fn default_policy(reference: &str) -> Option<String> {
    let name = ImageName::parse(reference).ok()?;
    name.as_str().split('@').next()?.ends_with(":latest").then(|| "Always".to_owned())
}

/// Else the container's status would seem to speak of its own image.
fn naming(volume: &str, mut failure: Failure) -> Failure {
    if let Some(waiting) = &mut failure.waiting {
        waiting.message = format!("image volume {volume:?}: {}", waiting.message);
    }
    failure
}
