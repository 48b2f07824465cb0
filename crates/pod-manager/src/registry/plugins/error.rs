//! Why a plugin gave no login.

use std::{io, sync::Arc, time::Duration};

use crate::{ClusterError, registry::keyring};

/// No message quotes the program's output. It is cloned for all who wait for one run.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot read the account: {0}")]
    Account(#[source] ClusterError),
    #[error("cannot get a token: {0}")]
    Token(#[source] ClusterError),
    #[error("it cannot be run: {0}")]
    Spawn(#[source] Arc<io::Error>),
    #[error(transparent)]
    Run(Arc<io::Error>),
    #[error("it was killed after {0:?}")]
    TimedOut(Duration),
    #[error("it printed no CredentialProviderResponse of {0}")]
    NoResponse(String),
    #[error("its cacheKeyType is not Image, Registry or Global")]
    CacheKeyType,
    #[error("its cacheDuration is bad")]
    CacheDuration,
    #[error("it gave the token as the password, which needs cacheType: Token")]
    TokenAsPassword,
    #[error(transparent)]
    Logins(Arc<keyring::Error>),
}
