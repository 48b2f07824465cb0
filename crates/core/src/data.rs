//! ConfigMaps and Secrets, for those who treat both alike.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};

/// Which of the two an object is.
#[derive(Clone, Copy, Debug)]
pub enum DataKind {
    /// A ConfigMap.
    ConfigMap,
    /// A Secret.
    Secret,
}

impl DataKind {
    /// The API server's words for a missing object.
    pub fn not_found(self, name: &str) -> String {
        match self {
            Self::ConfigMap => format!("configmap {name:?} not found"),
            Self::Secret => format!("secret {name:?} not found"),
        }
    }
}

/// An object with keys. It has no `Debug`, since it may hold secrets.
pub enum Data {
    /// A ConfigMap.
    ConfigMap(Arc<ConfigMap>),
    /// A Secret.
    Secret(Arc<Secret>),
}

impl Data {
    /// The entries that can be variables, which leaves out a ConfigMap's `binaryData`.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let (texts, bytes) = match self {
            Self::ConfigMap(map) => (&map.data, &None),
            Self::Secret(secret) => (&None, &secret.data),
        };
        texts.iter().flatten().map(|(key, text)| (&**key, text.as_bytes())).chain(binary(bytes))
    }

    /// One of [`variables`](Self::variables).
    pub fn variable(&self, key: &str) -> Option<&[u8]> {
        match self {
            Self::ConfigMap(map) => map.data.as_ref()?.get(key).map(String::as_bytes),
            Self::Secret(secret) => secret.data.as_ref()?.get(key).map(|bytes| &*bytes.0),
        }
    }

    /// The entries that can be files: all of them.
    pub fn files(&self) -> BTreeMap<&str, &[u8]> {
        let mut entries: BTreeMap<_, _> = self.variables().collect();
        if let Self::ConfigMap(map) = self {
            entries.extend(binary(&map.binary_data));
        }
        entries
    }
}

fn binary(map: &Option<BTreeMap<String, ByteString>>) -> impl Iterator<Item = (&str, &[u8])> {
    map.iter().flatten().map(|(key, bytes)| (&**key, &*bytes.0))
}
