//! Why a filter cannot be compiled or applied.

use std::io;

/// It never quotes the object, which may be a Secret.
#[derive(Debug, thiserror::Error)]
pub(in crate::hooks) enum FilterError {
    #[error("it is longer than {0} bytes")]
    TooLong(usize),
    #[error("cannot start a thread: {0}")]
    Thread(#[source] io::Error),
    #[error("jaq failed on it")]
    Panic,
    /// jaq's own errors borrow the program or hold values of the object.
    #[error("{0}")]
    Jaq(String),
    #[error("it takes more than {0} steps")]
    TooManySteps(u32),
    #[error("it recurses too deeply")]
    TooDeep,
    #[error("its result is larger than {} MiB", .0 >> 20)]
    ResultTooLarge(usize),
    #[error("its result is not JSON: {0}")]
    NotJson(#[source] serde_json::Error),
}
