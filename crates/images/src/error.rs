//! What can go wrong.

use std::{io, path::PathBuf};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed. Show it with its sources. Neither holds a secret or a control character.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    #[error("{0:?} is not an image's name, such as nginx:1.29 or registry.example/app@sha256:...")]
    Name(String),
    #[error("there is no image {0:?} on this node")]
    Missing(String),
    #[error("the image {name:?} is in use by the container in {holder:?}")]
    InUse { name: String, holder: PathBuf },
    /// A file could not be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "the images in {root:?} are stored in format {version}, which this release cannot read"
    )]
    Format { root: PathBuf, version: u32 },
    #[error(
        "the images in {root:?} were unpacked {} root, and cannot be used {} it: use another folder",
        if *rootless { "without" } else { "with" },
        if *rootless { "with" } else { "without" }
    )]
    Privilege { root: PathBuf, rootless: bool },
    #[error("cannot use the registry settings in {path:?}")]
    Hosts { path: PathBuf, source: Cause },
    /// No answer came, or only a part of one. Callers know this case by containerd's words for it.
    #[error("failed to do request for {url}")]
    Unreachable { url: String, source: Cause },
    #[error("{url} answered {answer}")]
    Refused { url: String, status: u16, answer: String },
    #[error("{url} {why}")]
    Protocol { url: String, why: &'static str },
    #[error("expected content with the digest {expected}, and got {actual}")]
    Digest { expected: String, actual: String },
    #[error("{digest} does not have its stated size of {size} bytes")]
    Size { digest: String, size: u64 },
    #[error("the {what} is not valid")]
    Invalid { what: &'static str, source: Cause },
    #[error("the {what} is larger than the limit of {} MiB", limit >> 20)]
    TooLarge { what: &'static str, limit: u64 },
    #[error("the image has {count} layers, and at most {limit} can be mounted")]
    TooManyLayers { count: usize, limit: usize },
    #[error("this is not an image of a Linux container: its {what} is {found:?}")]
    Unsupported { what: &'static str, found: String },
    #[error("the image is not built for {wanted}, only for {offered:?}")]
    Platform { wanted: String, offered: Vec<String> },
    #[error(
        "the archive holds {0} images: it needs at least one, and only one can be given a name"
    )]
    ImageCount(usize),
    #[error("cannot unpack the layer {digest}")]
    Layer { digest: String, source: io::Error },
}

impl Error {
    /// The cause may quote what it was given, so it is made fit to print.
    pub(crate) fn invalid(what: &'static str, cause: impl ToString) -> Self {
        Self::Invalid { what, source: excerpt(&cause.to_string()).into() }
    }
}

/// Enough of a stranger's text for a message.
pub(crate) fn excerpt(text: &str) -> String {
    podwright_core::text::printable(&text[..text.floor_char_boundary(300)])
}
