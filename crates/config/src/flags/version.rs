//! The kubelet's `--version`.

use crate::version::{KUBELET_VERSION, go_architecture};

/// What `--version` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionFlag {
    /// Nothing: it is false or empty.
    Off,
    /// To print the version.
    Short,
    /// To print the version as Go prints its `version.Info`.
    Raw,
    /// To run, and report the given version, as on GKE.
    Report,
}

impl VersionFlag {
    /// What to print in place of running.
    pub fn line(self) -> Option<String> {
        let mut numbers = KUBELET_VERSION.trim_start_matches('v').split('.');
        let [major, minor] = [(); 2].map(|()| numbers.next().unwrap_or_default());
        match self {
            Self::Off | Self::Report => None,
            Self::Short => Some(format!("Kubernetes {KUBELET_VERSION}")),
            Self::Raw => Some(format!(
                "version.Info{{Major:{major:?}, Minor:{minor:?}, GitVersion:{KUBELET_VERSION:?}, \
                 GitCommit:\"\", GitTreeState:\"\", BuildDate:\"\", GoVersion:\"\", \
                 Compiler:\"rustc\", Platform:\"linux/{}\"}}",
                go_architecture()
            )),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it must be true, false, raw or a version such as v1.34.0")]
pub(super) struct InvalidVersion;

pub(super) fn parse(text: &str) -> Result<VersionFlag, InvalidVersion> {
    match text.to_ascii_lowercase().as_bytes() {
        b"" | b"false" | b"f" | b"0" => Ok(VersionFlag::Off),
        b"true" | b"t" | b"1" => Ok(VersionFlag::Short),
        b"raw" => Ok(VersionFlag::Raw),
        [b'v', b'0'..=b'9', ..] => Ok(VersionFlag::Report),
        _ => Err(InvalidVersion),
    }
}
