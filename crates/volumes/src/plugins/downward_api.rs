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
        ("downwardAPI", "defaultMode defaultUser items"),
        ("items", "path mode user fieldRef resourceFieldRef"),
    ],
    in_memory: true,
    content: |volume| {
        let downward = volume.downward_api.as_ref()?;
        let source = Projection::Downward(items(&downward.items));
        let default_user = podwright_core::since!(1.37, downward.default_user);
        Some(Content { default_mode: downward.default_mode, default_user, sources: vec![source] })
    },
};
