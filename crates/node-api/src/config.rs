//! The settings of a server.

use std::{path::PathBuf, time::Duration};

use rustls::pki_types::CertificateDer;

/// Who may call the API, and what it offers. The defaults are the kubelet's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The Node's name, which is the object that callers need rights on.
    pub node_name: String,
    /// The authorities whose client certificates are accepted. With none, no certificate is.
    pub client_cas: Vec<CertificateDer<'static>>,
    /// Whether bearer tokens are accepted.
    pub accept_tokens: bool,
    /// Whether a caller without credentials is `system:anonymous`, or is turned away.
    pub accept_anonymous: bool,
    /// What a caller who is let in may do.
    pub authorization: Authorization,
    /// How long the verdict on a token is remembered.
    pub token_ttl: Duration,
    /// How long a permission is remembered.
    pub allowed_ttl: Duration,
    /// How long a denial is remembered.
    pub denied_ttl: Duration,
    /// Whether TLS 1.2 is refused.
    pub tls13_only: bool,
    /// If set, only those of the provider's TLS 1.2 cipher suites that have one of these IANA names
    /// are offered.
    pub tls12_cipher_suites: Option<Vec<String>>,
    /// The groups for key exchange to offer, by their numbers in TLS. If there is none, all are.
    pub tls_groups: Vec<u16>,
    /// Whether `/configz`, logs and sessions are served.
    pub debugging_handlers: bool,
    /// The folder that `/logs` serves, if any.
    pub system_logs: Option<PathBuf>,
    /// Whether `/logs` also answers queries for a service's log.
    pub system_log_query: bool,
    /// What `/configz` shows as `kubeletconfig`. It must hold no secret.
    pub shown_settings: serde_json::Value,
}

impl Config {
    /// The default settings for a node.
    pub fn new(node_name: impl Into<String>) -> Self {
        Self {
            node_name: node_name.into(),
            client_cas: Vec::new(),
            accept_tokens: true,
            accept_anonymous: false,
            authorization: Authorization::Review,
            token_ttl: Duration::from_secs(120),
            allowed_ttl: Duration::from_secs(300),
            denied_ttl: Duration::from_secs(30),
            tls13_only: false,
            tls12_cipher_suites: None,
            tls_groups: Vec::new(),
            debugging_handlers: true,
            system_logs: Some("/var/log".into()),
            system_log_query: false,
            shown_settings: serde_json::Map::new().into(),
        }
    }
}

/// What a caller who is let in may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Authorization {
    /// What the [`Reviewer`](crate::Reviewer) allows.
    Review,
    /// Anything.
    AlwaysAllow,
}
