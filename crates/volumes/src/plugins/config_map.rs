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
        ("configMap", "name defaultMode items optional"),
        ("items", "key path mode"),
    ],
    in_memory: false,
    content: |volume| {
        let map = volume.config_map.as_ref()?;
        let source = Projection::object(DataKind::ConfigMap, &map.name, &map.items, map.optional);
        Some(Content { default_mode: map.default_mode, sources: vec![source] })
    },
};
