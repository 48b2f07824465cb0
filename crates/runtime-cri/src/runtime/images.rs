//! The images on the node.

use podwright_runtime::{Image, ImageCollection, ImageStore, RuntimeError, async_trait};

use super::{CriRuntime, disposed};
use crate::{
    client::{CallError, ImageClient},
    cri::{self, Empty},
    labels, usage,
};

pub(super) async fn find(
    images: &ImageClient,
    name: &str,
    handler: &str,
) -> Result<Option<Image>, CallError> {
    let mut query = about(name);
    query.image.get_or_insert_default().runtime_handler = handler.into();
    let reply = images.image_status(query).await?;
    Ok(reply.image.map(to_image))
}

#[async_trait]
impl ImageCollection for CriRuntime {
    async fn image_store(&self) -> Result<Option<ImageStore>, RuntimeError> {
        Ok(usage::image_store(&self.images).await?)
    }

    async fn images(&self) -> Result<Vec<Image>, RuntimeError> {
        let reply = self.images.list_images(Empty {}).await?;
        Ok(reply.images.into_iter().map(to_image).collect())
    }

    /// Containers that other tools made count too.
    async fn images_in_use(&self) -> Result<Vec<String>, RuntimeError> {
        let reply = self.client.list_container_images(Empty {}).await?;
        let used = reply.containers.into_iter().flat_map(|it| {
            labels::volume_images(&it.annotations).into_values().chain([it.image_id, it.image_ref])
        });
        let mut used: Vec<_> = used.filter(|image| !image.is_empty()).collect();
        // Old runtimes do not pin the sandbox's image, and name it only in their settings.
        let settings = self.client.settings().await?;
        if let Some(name) = settings["sandboxImage"].as_str().filter(|name| !name.is_empty()) {
            used.extend(find(&self.images, name, "").await?.map(|image| image.id));
        }
        Ok(used)
    }

    async fn remove_image(&self, id: &str) -> Result<(), RuntimeError> {
        disposed(self.images.remove_image(about(id)).await)
    }
}

fn about(name: &str) -> cri::ImageQuery {
    cri::ImageQuery { image: Some(cri::ImageSpec { image: name.into(), ..Default::default() }) }
}

fn to_image(mut found: cri::Image) -> Image {
    // In a fixed order, so that the Node is written only when they change.
    found.repo_digests.sort_unstable();
    found.repo_tags.sort_unstable();
    Image {
        id: found.id,
        size: found.size,
        user: found.uid.map_or(found.username, |uid| uid.value.to_string()),
        names: found.repo_digests.into_iter().chain(found.repo_tags).collect(),
        is_pinned: found.pinned,
    }
}
