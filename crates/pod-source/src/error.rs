//! Why a source cannot be built or read.

use std::path::PathBuf;

/// Why a read has no answer. None of these means that the pod does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// A source has not yet listed its pods.
    #[error("the pod source has not synced yet")]
    NotSynced,
    /// The source is no longer running.
    #[error("the pod source has stopped")]
    Stopped,
    /// The pod with this UID or name exists, but cannot be decoded.
    #[error("the pod exists but cannot be decoded")]
    Unreadable,
}

/// Why a [`PodSource`](crate::PodSource) cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The builder was given nowhere to take pods from.
    #[error("no source of pods is configured")]
    NoSource,
    /// The node's name is empty.
    #[error("the node name is empty, which would select every unscheduled pod")]
    EmptyNodeName,
    /// No node or namespace can have this name, so nothing would ever be found.
    #[error("{name:?} is not a valid {of} name: use lower-case letters, digits and '-'")]
    #[non_exhaustive]
    InvalidName {
        /// `node` or `namespace`.
        of: &'static str,
        /// The name as given.
        name: String,
    },
    /// The manifest path is empty, or is relative to a folder that is gone.
    #[error("cannot use {path:?} as the manifest path: {cause}")]
    #[non_exhaustive]
    ManifestPath {
        /// The path as given.
        path: PathBuf,
        /// Why not.
        cause: String,
    },
    /// The state folder was written by a later release.
    #[error(
        "{path:?} has format version {found}, and this release reads up to {known}; \
         run a newer release, or delete the file"
    )]
    #[non_exhaustive]
    NewerState {
        /// The file.
        path: PathBuf,
        /// Its format version.
        found: u64,
        /// The newest that this release reads.
        known: u64,
    },
}

#[cfg(any(feature = "api", feature = "file"))]
pub(crate) fn check_node_name(name: &str) -> Result<(), ConfigError> {
    if name.trim().is_empty() {
        Err(ConfigError::EmptyNodeName)
    } else if podwright_core::names::is_dns_subdomain(name) {
        Ok(())
    } else {
        Err(ConfigError::InvalidName { of: "node", name: name.into() })
    }
}
