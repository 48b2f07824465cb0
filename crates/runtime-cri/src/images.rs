//! The images on the node.

use podwright_runtime::Image;
use serde::Deserialize;

use crate::{
    client::{CallError, Client, ImageClient, found},
    cri::{self, Empty},
    labels,
};

pub(crate) async fn find(images: &ImageClient, name: &str) -> Result<Option<Image>, CallError> {
    find_for(images, name, "").await
}

pub(crate) async fn find_for(
    images: &ImageClient,
    name: &str,
    handler: &str,
) -> Result<Option<Image>, CallError> {
    let mut query = about(name);
    query.image.get_or_insert_default().runtime_handler = handler.into();
    let reply = images.image_status(query).await?;
    Ok(reply.image.map(to_image))
}

pub(crate) async fn list(images: &ImageClient) -> Result<Vec<Image>, CallError> {
    let reply = images.list_images(Empty {}).await?;
    Ok(reply.images.into_iter().map(to_image).collect())
}

pub(crate) async fn remove(images: &ImageClient, id: &str) -> Result<(), CallError> {
    found(images.remove_image(about(id)).await).map(drop)
}

/// Containers that other tools made count too.
pub(crate) async fn in_use(
    client: &Client,
    images: &ImageClient,
) -> Result<Vec<String>, CallError> {
    let reply = client.list_container_images(Empty {}).await?;
    let used = reply.containers.into_iter().flat_map(|it| {
        labels::volume_images(&it.annotations).into_values().chain([it.image_id, it.image_ref])
    });
    let mut used: Vec<_> = used.filter(|image| !image.is_empty()).collect();
    if let Some(name) = sandbox_image(client).await? {
        used.extend(find(images, &name).await?.map(|image| image.id));
    }
    Ok(used)
}

/// Old runtimes do not pin this image, and name it only in their settings.
async fn sandbox_image(client: &Client) -> Result<Option<String>, CallError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Settings {
        sandbox_image: String,
    }
    let status = client.status(cri::StatusRequest { verbose: true }).await?;
    let settings = status.info.get("config").and_then(|json| serde_json::from_str(json).ok());
    Ok(settings.map(|it: Settings| it.sandbox_image).filter(|name| !name.is_empty()))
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
