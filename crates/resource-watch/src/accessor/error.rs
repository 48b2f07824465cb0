//! Why an accessor cannot do what it was asked.

use std::fmt;

/// Why a read has no answer. Neither case means that the object does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadError {
    /// The first list is not complete.
    NotSynced,
    /// The object exists, but no state of it could be decoded.
    Unreadable,
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotSynced => "not synced: the first list is not complete",
            Self::Unreadable => "the object exists but cannot be decoded",
        })
    }
}

impl std::error::Error for ReadError {}

/// A handler's name that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HandlerError {
    /// No handler has this name.
    Unknown(String),
    /// Another handler has this name.
    Duplicate(String),
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown(name) => write!(f, "there is no handler named {name:?}"),
            Self::Duplicate(name) => write!(f, "there is already a handler named {name:?}"),
        }
    }
}

impl std::error::Error for HandlerError {}
