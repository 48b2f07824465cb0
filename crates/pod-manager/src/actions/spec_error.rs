//! Why the runtime cannot be told what to create.

use std::io;

use crate::{ClusterError, env, network, security, user_namespaces};

/// Its text goes into events and the pod's status.
#[derive(Debug, thiserror::Error)]
pub(super) enum SpecError {
    #[error(transparent)]
    RuntimeClass(#[from] ClusterError),
    #[error(transparent)]
    Resolver(#[from] network::Unreadable),
    #[error(transparent)]
    Hostname(#[from] network::FqdnTooLong),
    #[error(transparent)]
    UserNamespace(#[from] user_namespaces::Error),
    #[error(transparent)]
    Environment(#[from] env::Error),
    #[error(transparent)]
    Volume(#[from] podwright_volumes::Error),
    #[error(transparent)]
    Security(#[from] security::Error),
    #[error(transparent)]
    Files(#[from] io::Error),
    #[error("unable to find target container {0}")]
    NoTarget(String),
}
