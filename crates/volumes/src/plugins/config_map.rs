//! A ConfigMap's keys, as files.

use podwright_core::data::DataKind;

use super::{
    content::{Content, Projection},
    files::Files,
};

pub(super) const PLUGIN: Files = Files {
    folder: "kubernetes.io~configmap",
    fields: &[
        ("volumes", "configMap"),
        ("configMap", "name defaultMode defaultUser items optional"),
        ("items", "key path mode user"),
    ],
    in_memory: false,
    content: |volume| {
        let map = volume.config_map.as_ref()?;
        let source = Projection::object(DataKind::ConfigMap, &map.name, &map.items, map.optional);
        let default_user = podwright_core::since!(1.37, map.default_user);
        Some(Content { default_mode: map.default_mode, default_user, sources: vec![source] })
    },
};
