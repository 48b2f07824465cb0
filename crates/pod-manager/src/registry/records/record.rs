//! Which logins have pulled one image, in the form of the kubelet's `ImagePulledRecord`.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    registry::login::{Coordinates, Holder, Login},
    runtime::Credentials,
};

/// What is dropped past these limits costs its pods one pull.
pub(super) const MAX_REPOSITORIES: usize = 32;
pub(super) const MAX_HOLDERS: usize = 100;

/// An empty one says that the image was pulled, and opens it to nobody.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub(super) image_ref: String,
    /// By repository.
    #[serde(default)]
    pub(super) credential_mapping: BTreeMap<String, Holders>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Holders {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kubernetes_secrets: Vec<PullSecret>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kubernetes_service_accounts: Vec<Coordinates>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) node_pods_accessible: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PullSecret {
    #[serde(flatten)]
    secret: Coordinates,
    credential_hash: String,
}

impl Record {
    /// `None` stands for a pull with no login.
    pub(super) fn add(&mut self, repository: String, login: Option<&Login>) {
        let mapping = &mut self.credential_mapping;
        if !mapping.contains_key(&repository) && mapping.len() >= MAX_REPOSITORIES {
            mapping.pop_last();
        }
        let holders = mapping.entry(repository).or_default();
        match login.map(|login| (&login.holder, &login.credentials)) {
            _ if holders.node_pods_accessible => {}
            None | Some((Holder::Node, _)) => {
                *holders = Holders { node_pods_accessible: true, ..Holders::default() };
            }
            Some((Holder::Secret(secret), credentials)) => {
                let new = PullSecret { secret: secret.clone(), credential_hash: hash(credentials) };
                put(&mut holders.kubernetes_secrets, new, |old| old.secret == *secret);
            }
            Some((Holder::ServiceAccount(account), _)) => {
                put(&mut holders.kubernetes_service_accounts, account.clone(), |it| it == account);
            }
        }
    }
}

impl Holders {
    /// A Secret counts by its content, as a copy does, or by its identity, as a rotated one does.
    pub(super) fn include(&self, login: &Login) -> bool {
        match &login.holder {
            Holder::Node => self.node_pods_accessible,
            Holder::Secret(secret) => {
                let hash = hash(&login.credentials);
                let mut known = self.kubernetes_secrets.iter();
                known.any(|it| it.credential_hash == hash || it.secret.is(secret))
            }
            Holder::ServiceAccount(account) => {
                self.kubernetes_service_accounts.iter().any(|it| it.is(account))
            }
        }
    }
}

/// Replaces an entry, or adds one at the cost of the oldest.
fn put<T>(list: &mut Vec<T>, new: T, is_same: impl Fn(&T) -> bool) {
    match list.iter_mut().find(|old| is_same(old)) {
        Some(old) => *old = new,
        None => list.push(new),
    }
    list.drain(..list.len().saturating_sub(MAX_HOLDERS));
}

/// The kubelet's: of the JSON that Go writes.
fn hash(Credentials { username, password }: &Credentials) -> String {
    let text = format!(r#"{{"username":{},"password":{}}}"#, json!(username), json!(password));
    sha256(&text.replace('<', r"\u003c").replace('>', r"\u003e").replace('&', r"\u0026"))
}

pub(super) fn sha256(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
