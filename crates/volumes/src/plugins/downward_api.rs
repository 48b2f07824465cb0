//! The pod's own fields and resources, as files.

use podwright_core::pod::items;

use super::{
    content::{Content, Projection},
    files::Files,
};

pub(super) const PLUGIN: Files = Files {
    folder: "kubernetes.io~downward-api",
    fields: &[
        ("volumes", "downwardAPI"),
        ("downwardAPI", "defaultMode items"),
        ("items", "path mode fieldRef resourceFieldRef"),
    ],
    in_memory: true,
    content: |volume| {
        let downward = volume.downward_api.as_ref()?;
        let source = Projection::Downward(items(&downward.items));
        Some(Content { default_mode: downward.default_mode, sources: vec![source] })
    },
};
