//! The settings of a CRI runtime.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

/// Where the runtime is, and the node's settings that shape its containers. The defaults are the
/// kubelet's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The runtime's socket.
    pub endpoint: Endpoint,
    /// The image service's socket, if it is another.
    pub image_endpoint: Option<Endpoint>,
    /// The time limit of a call. A stop gets its grace period on top, and a pull an hour.
    pub request_timeout: Duration,
    /// The size limit of a reply. The default is also the most that a runtime returns from an exec.
    pub max_reply_bytes: usize,
    /// Whether the runtime is told which handler an image is for.
    pub images_by_handler: bool,
    /// What pods get of the kernel.
    pub linux: runtime_linux::Config,
}

impl Config {
    /// The default settings for the runtime at `unix:///PATH`, or at a bare absolute path.
    pub fn new(endpoint: &str) -> Result<Self, InvalidEndpoint> {
        Ok(Self {
            endpoint: endpoint.parse()?,
            image_endpoint: None,
            request_timeout: Duration::from_secs(120),
            max_reply_bytes: 16 << 20,
            images_by_handler: false,
            linux: runtime_linux::Config::default(),
        })
    }
}

/// The path of a Unix socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(pub(crate) PathBuf);

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, InvalidEndpoint> {
        let path = PathBuf::from(text.strip_prefix("unix://").unwrap_or(text));
        if path.is_absolute() { Ok(Self(path)) } else { Err(InvalidEndpoint(text.to_owned())) }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unix://{}", self.0.display())
    }
}

/// The text names no Unix socket.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a runtime endpoint; write one such as unix:///run/containerd/containerd.sock"
)]
pub struct InvalidEndpoint(String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absolute_unix_paths_are_endpoints() {
        assert_eq!("/run/a.sock".parse::<Endpoint>().unwrap().to_string(), "unix:///run/a.sock");
        assert_eq!("unix:///run/a.sock".parse(), Ok(Endpoint("/run/a.sock".into())));
        for text in ["", "a.sock", "unix://run/a.sock", "tcp://127.0.0.1:1"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
