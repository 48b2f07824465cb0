//! Helpers for the errors of files.

use std::{
    fmt::Display,
    io::{self, ErrorKind},
};

/// Says what an error is about, which the standard library leaves out.
pub(crate) fn about(subject: impl Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{subject}: {error}"))
}

/// Turns "not found" into `None`.
pub(crate) fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
