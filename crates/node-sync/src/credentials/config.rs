//! Where the node's credentials are.

use std::path::PathBuf;

/// Where the node's credentials are, and which of them it renews.
///
/// All paths are absolute, since they are written into a kubeconfig.
#[derive(Clone, Debug)]
pub struct Config {
    /// Without it, the node is standalone.
    pub kubeconfig: Option<PathBuf>,
    /// Credentials with which to ask for a certificate, while the node has no valid one.
    pub bootstrap_kubeconfig: Option<PathBuf>,
    /// Holds the certificates.
    pub cert_dir: PathBuf,
    /// Whether the client certificate is renewed before it expires.
    pub rotates_client: bool,
    /// Whether the serving certificate comes from the cluster.
    pub requests_serving: bool,
}
