//! A Secret's keys, as files.

use podwright_core::{data::DataKind, pod::text};

use super::{
    content::{Content, Projection},
    files::Files,
};

pub(super) const PLUGIN: Files = Files {
    folder: "kubernetes.io~secret",
    fields: &[
        ("volumes", "secret"),
        ("secret", "name secretName defaultMode defaultUser items optional"),
        ("items", "key path mode user"),
    ],
    in_memory: true,
    content: |volume| {
        let secret = volume.secret.as_ref()?;
        let name = text(&secret.secret_name);
        let source = Projection::object(DataKind::Secret, name, &secret.items, secret.optional);
        let default_user = podwright_core::since!(1.37, secret.default_user);
        Some(Content { default_mode: secret.default_mode, default_user, sources: vec![source] })
    },
};
