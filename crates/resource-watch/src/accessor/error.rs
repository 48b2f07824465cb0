//! Why an accessor cannot do what it was asked.

/// Why a read has no answer. Neither case means that the object does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The first list is not complete.
    #[error("not synced: the first list is not complete")]
    NotSynced,
    /// The object exists, but no state of it could be decoded.
    #[error("the object exists but cannot be decoded")]
    Unreadable,
}

/// A handler's name that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HandlerError {
    /// No handler has this name.
    #[error("there is no handler named {0:?}")]
    Unknown(String),
    /// Another handler has this name.
    #[error("there is already a handler named {0:?}")]
    Duplicate(String),
}
