//! An object as an accessor holds it: the decoded value, and what it is found and routed by.

use std::{collections::BTreeMap, fmt, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;

use crate::{
    ObjectId,
    cache::{Decode, Erased},
};

/// The namespace and name of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a cluster-scoped resource.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl Key {
    /// The key of `name` in `namespace`, which is empty for a cluster-scoped resource.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub(super) fn of(id: &ObjectId) -> Self {
        Self::new(&id.namespace, &id.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace.escape_debug())?;
        }
        write!(f, "{}", self.name.escape_debug())
    }
}

pub(super) struct Record {
    pub(super) head: Head,
    pub(super) value: Arc<Erased>,
    equal: fn(&Erased, &Erased) -> bool,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Head {
    #[serde(default)]
    pub(super) api_version: String,
    #[serde(default)]
    pub(super) kind: String,
    pub(super) metadata: Metadata,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) labels: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

impl Record {
    /// Wraps the decoder of a value into one of records.
    pub(super) fn decoder(decode: Decode, equal: fn(&Erased, &Erased) -> bool) -> Decode {
        Box::new(move |json| {
            Ok(Arc::new(Self { head: serde_json::from_str(json)?, value: decode(json)?, equal }))
        })
    }

    pub(super) fn equal(a: &Erased, b: &Erased) -> bool {
        let both = a.downcast_ref::<Self>().zip(b.downcast_ref::<Self>());
        both.is_some_and(|(a, b)| a.head == b.head && (a.equal)(&*a.value, &*b.value))
    }

    pub(super) fn key(&self) -> Key {
        Key::new(&self.head.metadata.namespace, &self.head.metadata.name)
    }

    pub(super) fn controller(&self) -> Option<&OwnerReference> {
        controller(self.head.metadata.owner_references.as_deref())
    }

    /// The version does not count: one object is served under all versions of its group.
    pub(super) fn is(&self, owner: &OwnerReference) -> bool {
        let Head { api_version, kind, metadata } = &self.head;
        (group(api_version), kind, &metadata.name, &metadata.uid)
            == (group(&owner.api_version), &owner.kind, &owner.name, &owner.uid)
    }
}

pub(crate) fn controller(owners: Option<&[OwnerReference]>) -> Option<&OwnerReference> {
    owners?.iter().find(|owner| owner.controller == Some(true))
}

fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
