//! What can be wrong with a manifest.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use podwright_core::text::printable;

/// Something that is wrong with a manifest file. It is logged once, and stays in
/// [`Health`](crate::Health) until it is mended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ManifestProblem {
    /// The file, or the folder if that cannot be read.
    pub path: PathBuf,
    /// The line, counted from 1.
    pub line: Option<u64>,
    /// The field, as in `spec.containers[0].image`.
    pub field: Option<String>,
    /// What is wrong.
    pub message: String,
    /// Whether what the file now says is refused. If not, this is a warning.
    pub is_rejection: bool,
}

impl ManifestProblem {
    pub(super) fn log(&self) {
        if self.is_rejection {
            tracing::error!("rejected {self}");
        } else {
            tracing::warn!("{self}");
        }
    }
}

/// One line that cannot steer a terminal.
impl fmt::Display for ManifestProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let field = self.field.as_ref().map(|field| format!("{field:.200}: ")).unwrap_or_default();
        let text = format!("{}{line}: {field}{:.500}", self.path.display(), self.message);
        f.write_str(&printable(&text))
    }
}

/// A problem, before it is known which file has it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct FieldError {
    pub(super) line: Option<u64>,
    /// Empty if it is about the whole file or document.
    pub(super) field: String,
    pub(super) message: String,
}

impl FieldError {
    pub(super) fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { line: None, field: field.into(), message: message.into() }
    }

    pub(super) fn rejects(self, path: &Path) -> ManifestProblem {
        let Self { line, field, message } = self;
        let field = Some(field).filter(|field| !field.is_empty());
        ManifestProblem { path: path.into(), line, field, message, is_rejection: true }
    }

    pub(super) fn warns_of(self, path: &Path) -> ManifestProblem {
        ManifestProblem { is_rejection: false, ..self.rejects(path) }
    }
}
