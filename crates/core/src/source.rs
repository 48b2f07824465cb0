//! Where pods come from.

/// Where pods come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Source {
    /// The API server.
    Api,
    /// Manifest files.
    File,
    /// Manifests at a URL.
    Http,
}

impl Source {
    /// The kubelet's name for the source, as in the `kubernetes.io/config.source` annotation.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::File => "file",
            Self::Http => "http",
        }
    }
}
