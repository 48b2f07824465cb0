//! Errors as text, with their causes.

use std::{error::Error, iter};

/// The error and each of its causes, parted by colons.
pub fn chain(error: &dyn Error) -> String {
    Vec::from_iter(causes(error).map(ToString::to_string)).join(": ")
}

/// The last of the error's causes, or the error itself.
pub fn root_cause(error: &dyn Error) -> &dyn Error {
    causes(error).last().unwrap_or(error)
}

fn causes(error: &dyn Error) -> impl Iterator<Item = &dyn Error> {
    iter::successors(Some(error), |&error| error.source())
}
