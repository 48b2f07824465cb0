//! The settings of the health port and of the log.

use std::net::{Ipv4Addr, SocketAddr};

use super::keys::Keys;
use crate::logging::{self, Format, Level};

#[derive(Debug, PartialEq)]
pub(crate) struct ServiceSettings {
    pub(crate) healthz: Option<SocketAddr>,
    log_format: Option<Format>,
    log_level: Option<Level>,
}

impl ServiceSettings {
    pub(super) fn read(keys: &mut Keys) -> Self {
        const ADDRESS: &str = "healthzBindAddress";
        let address = keys.text(ADDRESS).and_then(|text| keys.ip(ADDRESS, &text.into()));
        let port = keys.integer("healthzPort", 0..=65535).and_then(|port| port.try_into().ok());
        let healthz = (address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port.unwrap_or(10248));
        let is_json = keys.choice("logging.format", &["text", "json"]) == Some("json");
        Self {
            healthz: (port != Some(0)).then(|| healthz.into()),
            log_format: is_json.then_some(Format::Json),
            // Kubernetes calls 4 its debug level, and traces from 5 up.
            log_level: match keys.count("logging.verbosity", 0) {
                Some(4) => Some(Level::Debug),
                Some(5..) => Some(Level::Trace),
                _ => None,
            },
        }
    }

    /// Only what differs from the kubelet's defaults overrules `--log-level` and `--log-format`.
    pub(crate) fn configure_log(&self) {
        self.log_format.into_iter().for_each(logging::set_format);
        self.log_level.into_iter().for_each(logging::set_level);
    }
}
