//! The answer to a lookup, or why there is none.

use std::{io, path::PathBuf, sync::Arc};

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{PodView, Removal, Unavailable, index::Container};

/// The pod that something belongs to and, if it belongs to one, the container. Cheap to clone.
///
/// In JSON it has `namespace`, `name`, `uid`, `container` and `labels` and, where they are known,
/// `containerID`, `image`, `sandboxID` and `removed`.
#[derive(Clone, Debug)]
pub struct Found {
    pub(super) pod: Arc<PodView>,
    pub(crate) removal: Option<Removal>,
    pub(super) container: Option<Arc<Container>>,
}

impl Found {
    /// The pod's namespace.
    pub fn namespace(&self) -> &str {
        self.pod.namespace()
    }

    /// The pod's name.
    pub fn name(&self) -> &str {
        self.pod.name()
    }

    /// The pod's UID. For a static pod that the source has only from the API server, its mirror's.
    pub fn uid(&self) -> &str {
        self.pod.uid()
    }

    /// The pod's labels, annotations, owners, addresses and containers.
    pub fn pod(&self) -> &Arc<PodView> {
        &self.pod
    }

    /// Why the pod is gone, if it is only [retained](crate::Builder::retain_removed).
    pub fn removal(&self) -> Option<Removal> {
        self.removal
    }

    /// The container's name. A sandbox has none, nor has a container that nothing names yet.
    pub fn container(&self) -> Option<&str> {
        self.container.as_ref()?.name.as_deref()
    }

    /// The container's whole ID, without a scheme. An ID without a name may be the sandbox's.
    pub fn container_id(&self) -> Option<&str> {
        self.container.as_ref().filter(|it| !it.is_sandbox)?.id.as_deref()
    }

    /// The container's image, as the pod's spec had it when the container was first seen.
    pub fn image(&self) -> Option<&str> {
        self.container.as_ref()?.image.as_deref()
    }

    /// The sandbox's whole ID, if what was looked up belongs to the sandbox itself.
    pub fn sandbox_id(&self) -> Option<&str> {
        self.container.as_ref().filter(|it| it.is_sandbox)?.id.as_deref()
    }
}

impl Serialize for Found {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Labels<'a>(&'a PodView);

        impl Serialize for Labels<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.0.labels())
            }
        }

        let mut map = serializer.serialize_map(None)?;
        let fields = [
            ("namespace", Some(self.namespace())),
            ("name", Some(self.name())),
            ("uid", Some(self.uid())),
            ("container", self.container()),
            ("containerID", self.container_id()),
            ("image", self.image()),
            ("sandboxID", self.sandbox_id()),
            ("removed", self.removal.map(Removal::as_str)),
        ];
        for (key, value) in fields {
            if value.is_some() || key == "container" {
                map.serialize_entry(key, &value)?;
            }
        }
        map.serialize_entry("labels", &Labels(&self.pod))?;
        map.end()
    }
}

/// Why a lookup has no answer. None of these means that there is no such pod.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LookupError {
    /// The source cannot tell.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// Several IDs begin with the prefix, or several live pods claim the address or UID.
    #[error("the lookup is ambiguous: more than one pod or container matches")]
    Ambiguous,
    /// Nothing can have this key.
    #[error("{0}")]
    Invalid(&'static str),
    /// `/proc` or the tree of cgroups cannot be read.
    #[error("cannot read {path:?}")]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// Why not.
        source: io::Error,
    },
}

impl LookupError {
    pub(super) fn at(path: PathBuf) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { path, source }
    }
}
