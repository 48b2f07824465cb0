//! An image's files. The runtime mounts them, so there is nothing on disk to set up.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::{PodExt, items, text};
use podwright_runtime::{ImageMount, Mount};

use crate::{
    error::Error,
    plugin::{Context, Ownership, Ready, SetUp, Source, Spec, VolumePlugin},
};

pub(super) struct Image;

#[async_trait]
impl VolumePlugin for Image {
    fn folder(&self) -> &'static str {
        "kubernetes.io~image"
    }

    fn supports(&self, source: Source<'_>) -> bool {
        matches!(source, Source::Inline(volume) if volume.image.is_some())
    }

    fn fields(&self) -> &'static [(&'static str, &'static str)] {
        &[("volumes", "image"), ("image", "reference pullPolicy")]
    }

    fn ownership(&self) -> Ownership {
        Ownership::Pod
    }

    async fn prepare(&self, _: &Spec<'_>, _: Context<'_>) -> Result<SetUp, Error> {
        Ok(Box::new(|spec: &Spec<'_>| Ok(Ready { read_only: true, ..spec.ready() })))
    }
}

/// If `volume` is an image, `mount` as a mount of that image. Its ID is for the caller to find.
pub(crate) fn mount(
    pod: &Pod,
    volume: &str,
    mount: &Mount,
    sub_path: Option<&Path>,
) -> Option<Mount> {
    let source = items(&pod.spec().volumes).iter().find(|it| it.name == volume)?.image.as_ref()?;
    let image = ImageMount {
        reference: text(&source.reference).to_owned(),
        sub_path: sub_path.map(PathBuf::from).unwrap_or_default(),
        ..ImageMount::default()
    };
    Some(Mount { host_path: PathBuf::new(), image: Some(image), ..mount.clone() })
}
