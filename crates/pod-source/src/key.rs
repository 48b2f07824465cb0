//! The keys that a pod itself tells.

use std::net::IpAddr;

use podwright_core::status::bare_id;

use crate::index::Key;

/// Something to [get](crate::Reader::get) a pod by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodKey(Key<String>);

impl PodKey {
    /// The pod's UID. A mirror pod is also found by its static pod's, if the source lacks that pod.
    pub fn uid(uid: &str) -> Self {
        Self(Key::Uid(uid.into()))
    }

    /// The pod's namespace and name.
    pub fn name(namespace: &str, name: &str) -> Self {
        Self(Key::Name(namespace.into(), name.into()))
    }

    /// One of the pod's IPs. A pod that has finished, is removed or is on the host network has none
    /// of its own, and is never found by it.
    pub fn ip(ip: IpAddr) -> Self {
        Self(Key::Ip(ip.to_canonical()))
    }

    /// The full ID of one of the pod's containers, with or without a scheme such as
    /// `containerd://`. Init and ephemeral containers count, as do each one's earlier runs.
    pub fn container(id: &str) -> Self {
        Self(Key::Id(bare_id(id).into()))
    }

    pub(crate) fn borrow(&self) -> Key<&str> {
        match &self.0 {
            Key::Uid(uid) => Key::Uid(uid),
            Key::Name(namespace, name) => Key::Name(namespace, name),
            Key::Ip(ip) => Key::Ip(*ip),
            Key::Id(id) => Key::Id(id),
        }
    }
}
