//! The chain of an object's controlling owners, and the labels around it, read on demand.

mod labels;
mod memo;
mod read;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

use kube::{Client, core::ObjectMeta};
use serde::Serialize;

pub use self::labels::LabelCache;
use self::{memo::Memo, read::Reader};
use crate::accessor::controller;

const LONGEST_CHAIN: usize = 16;
const REMEMBERED: usize = 1024;

/// One link of a chain, as its child names it. It displays as `Kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Owner {
    /// Its group and version, such as `apps/v1`.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

impl Owner {
    fn of(child: &ObjectMeta) -> Option<Self> {
        let owner = controller(child.owner_references.as_deref())?.clone();
        Some(Self {
            api_version: owner.api_version,
            kind: owner.kind,
            name: owner.name,
            uid: owner.uid,
        })
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.escape_debug(), self.name.escape_debug())
    }
}

/// Finds chains of controlling owners of any kind, such as ReplicaSet and then Deployment.
/// Cheap to clone.
///
/// It watches nothing. It reads each owner's metadata when it is asked, and remembers the 1,024
/// that were used last, each for five minutes.
#[derive(Clone)]
pub struct OwnerChains(Arc<Shared>);

struct Shared {
    reader: Reader,
    /// By namespace and owner, that owner's own owner, if it has one.
    parents: Memo<(String, Owner), Option<Owner>>,
}

impl OwnerChains {
    /// The client needs the verb `get` on the owners' resources.
    pub fn new(client: Client) -> Self {
        Self(Arc::new(Shared { reader: Reader::new(client), parents: Memo::new(REMEMBERED) }))
    }

    /// The owners of `object`, nearest first, and 16 at most.
    ///
    /// The chain ends before a cycle, and with an owner that cannot be read and never could.
    pub async fn chain(&self, object: &ObjectMeta) -> Vec<Owner> {
        let Shared { reader, parents } = &*self.0;
        let namespace = object.namespace.as_deref().unwrap_or_default();
        let (mut chain, mut next) = (Vec::new(), Owner::of(object));
        while let Some(owner) = extend(&mut chain, object, next) {
            // Boxed, as most calls are answered from memory and need no room for a request.
            let read =
                async { Some(Owner::of(&Box::pin(reader.metadata(namespace, owner)).await?)) };
            next = parents.get((namespace.into(), owner.clone()), read).await.flatten();
        }
        chain
    }

    /// As much of the [`chain`](Self::chain) as is known without a request.
    pub fn known(&self, object: &ObjectMeta) -> Vec<Owner> {
        let namespace = object.namespace.as_deref().unwrap_or_default();
        let (mut chain, mut next) = (Vec::new(), Owner::of(object));
        while let Some(owner) = extend(&mut chain, object, next) {
            next = self.0.parents.peek(&(namespace.into(), owner.clone())).flatten();
        }
        chain
    }
}

/// Adds `next` unless it closes a cycle, and returns it if the chain may go on.
fn extend<'a>(
    chain: &'a mut Vec<Owner>,
    object: &ObjectMeta,
    next: Option<Owner>,
) -> Option<&'a Owner> {
    let next = next?;
    if object.uid.iter().chain(chain.iter().map(|owner| &owner.uid)).any(|uid| *uid == next.uid) {
        return None;
    }
    chain.push(next);
    chain.last().filter(|_| chain.len() < LONGEST_CHAIN)
}

impl fmt::Debug for OwnerChains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnerChains").finish_non_exhaustive()
    }
}
