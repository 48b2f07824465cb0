//! An object as an accessor holds it: the decoded value, and what it is found and routed by.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;

use crate::{
    Key,
    cache::{Decoder, Erased},
};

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

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.head == other.head && (self.equal)(&*self.value, &*other.value)
    }
}

impl Record {
    /// Wraps the decoder of a value into one of records.
    pub(super) fn decoder(Decoder { decode, equal }: Decoder) -> Decoder {
        Decoder::new(move |json| {
            Ok(Self { head: serde_json::from_str(json)?, value: decode(json)?, equal })
        })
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
