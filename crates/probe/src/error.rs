//! Why a probe could not be made.

use crate::HandlerError;

/// It counts neither for nor against the container.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error("missing probe handler for {0}")]
    NoHandler(String),
    #[error("strconv.Atoi: parsing {0:?}: invalid syntax")]
    PortName(String),
    #[error("invalid port number: {0}")]
    PortNumber(i32),
    #[error("the pod has no IP address")]
    NoPodIp,
    #[error("invalid header field {0:?}")]
    Header(String),
    #[error("the probe's command exceeds {} MiB", .0 >> 20)]
    CommandTooLong(usize),
    #[error("HTTPS needs a default rustls CryptoProvider, and this process installed none")]
    NoCryptoProvider,
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Handler(#[from] HandlerError),
}
