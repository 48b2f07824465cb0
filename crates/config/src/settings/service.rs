//! The settings of the health port and of the log.

use std::net::{Ipv4Addr, SocketAddr};

use super::keys::Keys;

/// The settings of the health port and of the log.
#[derive(Debug, PartialEq)]
pub struct ServiceSettings {
    /// Where `/healthz` is served, if anywhere.
    pub healthz: Option<SocketAddr>,
    /// Whether `logging.format` is `json`.
    pub logs_json: bool,
    /// `logging.verbosity`.
    pub verbosity: u32,
}

impl ServiceSettings {
    pub(super) fn read(keys: &mut Keys) -> Self {
        const ADDRESS: &str = "healthzBindAddress";
        let address = keys.text(ADDRESS).and_then(|text| keys.ip(ADDRESS, &text.into()));
        let port = keys.integer("healthzPort", 0..=65535).and_then(|port| port.try_into().ok());
        let healthz = (address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.unwrap_or(10248));
        Self {
            healthz: (port != Some(0)).then(|| healthz.into()),
            logs_json: keys.choice("logging.format", &["text", "json"]) == Some("json"),
            verbosity: keys.count("logging.verbosity", 0).unwrap_or(0),
        }
    }
}
