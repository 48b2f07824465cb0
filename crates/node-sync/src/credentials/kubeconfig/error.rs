//! What can be wrong with a kubeconfig. Each message ends with its cure, and none quotes a secret.

use std::{io, path::PathBuf};

use kube::config::{InClusterError, KubeconfigError};
use podwright_core::{error::root_cause, text::NotUnicode};

pub(super) const MAX_SIZE: u64 = 16 << 20;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no client. `files` lists the kubeconfigs that were merged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("found no kubeconfig at {files}; pass --kubeconfig or set KUBECONFIG")]
    NotFound { files: String },
    #[error("cannot use the pod's service account: {0}; mount its token, or pass --kubeconfig")]
    ServiceAccount(InClusterError),
    #[error("cannot read kubeconfig {0}: {1}; name a readable file")]
    Read(PathBuf, io::Error),
    #[error("kubeconfig {0} is larger than {mib} MiB", mib = MAX_SIZE >> 20)]
    TooLarge(PathBuf),
    #[error("cannot read kubeconfig {0}")]
    Encoding(PathBuf, #[source] NotUnicode),
    #[error("kubeconfig {path} is not valid{place}; {cure}")]
    Syntax { path: PathBuf, place: String, cure: String },
    #[error("kubeconfig {0}: {1}")]
    Invalid(PathBuf, Box<KubeconfigError>),
    #[error("cannot merge {files}: {cause}")]
    Merge { files: String, cause: Box<KubeconfigError> },
    #[error("kubeconfig {files} has no contexts; name a file that kubectl can use")]
    NoContexts { files: String },
    #[error("kubeconfig {files} has no current context; {cure}")]
    NoCurrentContext { files: String, cure: String },
    #[error("kubeconfig {files} has no context {name:?}; {cure}")]
    UnknownContext { files: String, name: String, cure: String },
    #[error("kubeconfig {files}")]
    Context { files: String, source: Box<Self> },
    #[error("there is no cluster {0:?}; correct the context's cluster")]
    UnknownCluster(String),
    #[error("{0}; correct the context's cluster")]
    Cluster(Box<KubeconfigError>),
    #[error("the cluster's server is not a URL; write it as https://HOST:PORT")]
    Server,
    #[error("the certificate authority holds no certificate in PEM form")]
    Authority,
    // It leaves out the URL, which may hold a password.
    #[error("{setting} is not an http://, https:// or socks5:// URL")]
    Proxy { setting: &'static str },
    #[error(
        "cannot set up the API client: {}; check the kubeconfig's cluster and user",
        root_cause(.0)
    )]
    Client(Box<kube::Error>),
}
