//! The settings of the node's HTTPS API.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use super::{DAY, keys::Keys};

const ANONYMOUS: &str = "authentication.anonymous.enabled";

/// The settings of the node's HTTPS API.
#[derive(Debug, PartialEq)]
pub struct ServerSettings {
    /// Whether it is served at all.
    pub enabled: bool,
    /// Its address and port.
    pub listen: SocketAddr,
    /// Where health, pods, stats and metrics are served to anyone over plain HTTP, if anywhere.
    pub read_only: Option<SocketAddr>,
    /// The certificate and its key. Without them, a self-signed pair is kept in `--cert-dir`.
    pub tls_files: Option<(PathBuf, PathBuf)>,
    /// Whether TLS 1.2 is refused.
    pub tls13_only: bool,
    /// The TLS 1.2 suites to offer, if not all.
    pub cipher_suites: Option<Vec<String>>,
    /// The authority whose client certificates are accepted.
    pub client_ca_file: Option<PathBuf>,
    /// Whether a caller without credentials is let in as `system:anonymous`.
    pub anonymous: bool,
    /// Whether bearer tokens are checked with a TokenReview.
    pub token_review: bool,
    /// How long a token's review is remembered.
    pub token_cache_ttl: Duration,
    /// Whether requests are checked with a SubjectAccessReview, or allowed to all who are let in.
    pub access_review: bool,
    /// How long a permission is remembered.
    pub allowed_cache_ttl: Duration,
    /// How long a refusal is remembered.
    pub denied_cache_ttl: Duration,
    /// Whether logs, exec, attach and port-forward are served.
    pub debugging_handlers: bool,
    /// Whether the files in `/var/log` are among them.
    pub system_log_handler: bool,
    /// Whether queries for a service's log are too.
    pub system_log_query: bool,
}

impl ServerSettings {
    pub(super) fn read(keys: &mut Keys) -> Self {
        let address = keys.text("address").and_then(|text| keys.ip("address", &text.into()));
        let address = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let mut port = |key, least| keys.integer(key, least..=65535)?.try_into().ok();
        let (port, read_only_port) = (port("port", 1).unwrap_or(10250), port("readOnlyPort", 0));
        let (certificate, key) = (keys.path("tlsCertFile"), keys.path("tlsPrivateKeyFile"));
        if certificate.is_some() != key.is_some() {
            keys.problem("tlsCertFile and tlsPrivateKeyFile", "set both or neither");
        }
        let enabled = keys.boolean("enableServer").unwrap_or(true);
        let anonymous = keys.boolean(ANONYMOUS).unwrap_or(false);
        let access_review =
            keys.choice("authorization.mode", &["Webhook", "AlwaysAllow"]) != Some("AlwaysAllow");
        if enabled && anonymous && !access_review {
            let danger = "with authorization.mode AlwaysAllow, anyone who reaches the port can run \
                          commands in this node's pods";
            keys.warn(ANONYMOUS, danger);
        }
        let mut ttl = |key, seconds| {
            keys.duration(key, Duration::ZERO..=DAY).unwrap_or(Duration::from_secs(seconds))
        };
        Self {
            token_cache_ttl: ttl("authentication.webhook.cacheTTL", 120),
            allowed_cache_ttl: ttl("authorization.webhook.cacheAuthorizedTTL", 300),
            denied_cache_ttl: ttl("authorization.webhook.cacheUnauthorizedTTL", 30),
            enabled,
            listen: (address, port).into(),
            read_only: read_only_port.filter(|port| *port > 0).map(|port| (address, port).into()),
            tls_files: certificate.zip(key),
            tls13_only: keys.choice("tlsMinVersion", &["VersionTLS12", "VersionTLS13"])
                == Some("VersionTLS13"),
            cipher_suites: cipher_suites(keys),
            client_ca_file: keys.path("authentication.x509.clientCAFile"),
            token_review: keys.boolean("authentication.webhook.enabled").unwrap_or(true),
            anonymous,
            access_review,
            debugging_handlers: keys.boolean("enableDebuggingHandlers").unwrap_or(true),
            system_log_handler: keys.boolean("enableSystemLogHandler").unwrap_or(true),
            system_log_query: keys.boolean("enableSystemLogQuery").unwrap_or(false),
        }
    }
}

/// A name that is not on offer, such as that of a weak suite, only makes the choice smaller.
fn cipher_suites(keys: &mut Keys) -> Option<Vec<String>> {
    const KEY: &str = "tlsCipherSuites";
    let items = keys.list(KEY);
    let names = items.iter().filter_map(|item| {
        let name = item.as_str().filter(|name| name.starts_with("TLS_"));
        let name = keys.expect(KEY, item, "the name of a cipher suite", name)?;
        // Go also knows these two by shorter names.
        Some(if name.ends_with("_POLY1305") { format!("{name}_SHA256") } else { name.into() })
    });
    (!items.is_empty()).then(|| names.collect())
}
