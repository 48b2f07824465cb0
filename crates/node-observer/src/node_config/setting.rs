//! The settings that a `NodeConfig` can change.

use super::spec::Config;
use crate::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Setting {
    LogLevel,
    HooksPaused,
    HookTimeout,
    ProbeConcurrency,
}

impl Setting {
    pub(super) const ALL: [Self; 4] =
        [Self::LogLevel, Self::HooksPaused, Self::HookTimeout, Self::ProbeConcurrency];

    /// The name of its field, and of its handler.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::LogLevel => "logLevel",
            Self::HooksPaused => "hooksPaused",
            Self::HookTimeout => "hookTimeout",
            Self::ProbeConcurrency => "probeConcurrency",
        }
    }

    /// Its value in `config`, for people.
    pub(super) fn show(self, config: &Config) -> Option<String> {
        match self {
            Self::LogLevel => config.log_level.map(|level| level.as_str().to_ascii_lowercase()),
            Self::HooksPaused => config.hooks_paused.map(|paused| paused.to_string()),
            Self::HookTimeout => config.hook_timeout.map(|time| format!("{time:?}")),
            Self::ProbeConcurrency => config.probe_concurrency.map(|probes| probes.to_string()),
        }
    }

    /// Takes it from `config`, or else from `flags`.
    pub(super) fn copy(self, config: Option<&Config>, flags: &Settings, to: &mut Settings) {
        match self {
            // The logger is the application's.
            Self::LogLevel => {}
            Self::HooksPaused => {
                to.hooks_paused =
                    config.and_then(|it| it.hooks_paused).unwrap_or(flags.hooks_paused);
            }
            Self::HookTimeout => {
                to.hook_timeout =
                    config.and_then(|it| it.hook_timeout).unwrap_or(flags.hook_timeout);
            }
            Self::ProbeConcurrency => {
                to.probe_concurrency =
                    config.and_then(|it| it.probe_concurrency).unwrap_or(flags.probe_concurrency);
            }
        }
    }
}
