//! What can change while the observer runs.

use std::{num::NonZeroUsize, time::Duration};

pub(crate) const MOST_PROBES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) hooks_paused: bool,
    pub(crate) hook_timeout: Duration,
    pub(crate) probe_concurrency: NonZeroUsize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            hooks_paused: false,
            hook_timeout: Duration::from_secs(300),
            probe_concurrency: const { NonZeroUsize::new(16).unwrap() },
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SettingError {
    #[error("{0:?} is not a duration, such as 90s or 5m")]
    NotADuration(String),
    #[error("{0:?} is not from 100ms to 24h")]
    Timeout(Duration),
    #[error("{0} is not from 1 to {MOST_PROBES}")]
    Concurrency(i64),
}

/// Reads a duration in Go's syntax, as in `1m30s`.
pub(crate) fn hook_timeout(text: &str) -> Result<Duration, SettingError> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|time| !time.is_negative());
    check_hook_timeout(parsed.ok_or_else(|| SettingError::NotADuration(text.into()))?.into())
}

pub(crate) fn check_hook_timeout(time: Duration) -> Result<Duration, SettingError> {
    match time.as_secs_f64() {
        0.1..=86_400.0 => Ok(time),
        _ => Err(SettingError::Timeout(time)),
    }
}

pub(crate) fn check_probe_concurrency(probes: i64) -> Result<NonZeroUsize, SettingError> {
    let valid = usize::try_from(probes).ok().filter(|&probes| probes <= MOST_PROBES);
    valid.and_then(NonZeroUsize::new).ok_or(SettingError::Concurrency(probes))
}
