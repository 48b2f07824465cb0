//! What is wrong with a custom resource or a hook's configuration, and where.

use crate::BoxError;

#[derive(Debug, thiserror::Error)]
#[error("{path}{}{source}", if .path.is_empty() { "" } else { ": " })]
pub(crate) struct FieldError {
    /// As in `spec.probes[0].name`. Empty for the whole of what was checked.
    path: String,
    source: BoxError,
}

impl FieldError {
    pub(crate) fn new(path: impl Into<String>, source: impl Into<BoxError>) -> Self {
        Self { path: path.into(), source: source.into() }
    }

    /// The same error, where what was checked is the field `parent`.
    pub(crate) fn within(self, parent: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { path: format!("{parent}{dot}{}", self.path), ..self }
    }
}
