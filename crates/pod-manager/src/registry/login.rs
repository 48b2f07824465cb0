//! A login, and who holds it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use podwright_core::pod::text;
use serde::{Deserialize, Serialize};

use crate::runtime::Credentials;

#[derive(Clone, Debug)]
pub(crate) struct Login {
    pub(crate) credentials: Credentials,
    pub(super) holder: Holder,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Holder {
    /// Every pod of the node.
    #[default]
    Node,
    Secret(Coordinates),
    /// A plugin gave the login for a token of this account.
    ServiceAccount(Coordinates),
}

/// An object of the cluster. The UID is empty if it is not known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Coordinates {
    pub(super) uid: String,
    pub(super) namespace: String,
    pub(super) name: String,
}

impl Coordinates {
    pub(super) fn new(namespace: &str, name: &str, metadata: &ObjectMeta) -> Self {
        Self { uid: text(&metadata.uid).into(), namespace: namespace.into(), name: name.into() }
    }

    /// Without a UID, it may be another object of the same name.
    pub(super) fn is(&self, other: &Self) -> bool {
        !self.uid.is_empty() && self == other
    }
}
