//! What can go wrong with the node's credentials.

use std::{io, path::PathBuf};

use k8s_openapi::jiff::Timestamp;
use podwright_core::{error::chain, pem};

use super::kubeconfig;
use crate::certificates::CertificateError;

/// What to tell the operator of a node that the API server does not accept.
pub const HOW_TO_REJOIN: &str = "put a fresh token (`kubeadm token create`) in the file that \
    --bootstrap-kubeconfig names, or a fresh certificate in the kubeconfig";

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the node's credentials could not be read, renewed or kept.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Kubeconfig(#[from] kubeconfig::Error),
    #[error("cannot use the client certificate of {0}")]
    ClientCertificate(PathBuf, #[source] PairError),
    #[error("{}; nor can --bootstrap-kubeconfig replace it", chain(.own))]
    Bootstrap { own: Box<Self>, source: kubeconfig::Error },
    #[error("the bootstrap kubeconfig names no cluster")]
    NoBootstrapCluster,
    #[error(transparent)]
    Key(#[from] rcgen::Error),
    #[error(transparent)]
    Request(#[from] CertificateError),
    #[error(transparent)]
    BootstrapClient(kubeconfig::Error),
    #[error("{source}; {}{HOW_TO_REJOIN}", expiry(.expired_at))]
    NotAccepted { source: CertificateError, expired_at: Option<Timestamp> },
    #[error("what the cluster has issued cannot be used")]
    Issued(#[source] PairError),
    #[error("cannot write a certificate in {0}")]
    WriteCertificate(PathBuf, #[source] io::Error),
    #[error("cannot write the kubeconfig")]
    WriteKubeconfig(#[source] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

fn expiry(at: &Option<Timestamp>) -> String {
    at.map(|at| format!("the last expired at {at}; ")).unwrap_or_default()
}

/// Why a certificate and its key cannot be used. No message quotes either.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum PairError {
    #[error(transparent)]
    Read(#[from] pem::ReadError),
    #[error("{0}-data is not base64")]
    NotBase64(&'static str),
    #[error("it needs both client-certificate and client-key")]
    Incomplete,
    #[error("it holds no certificate in PEM form")]
    NoCertificate,
    #[error("it holds no unencrypted private key in PEM form")]
    NoKey,
    #[error("its certificate is damaged")]
    Damaged,
    #[error(transparent)]
    Key(#[from] rustls::Error),
    #[error("its key is not that of its certificate")]
    Mismatched,
}
