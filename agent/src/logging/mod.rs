//! The log, on stderr. Its level and format can change while the agent runs.

mod json;
mod queue;
mod stderr;

use std::{
    fmt,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use podwright_config::ServiceSettings;
use podwright_core::text::printable;
use tracing::{Event, Subscriber};
use tracing_subscriber::{
    Registry,
    filter::{LevelFilter, Targets},
    fmt::{
        FmtContext, FormatEvent, FormatFields, format,
        time::{FormatTime, SystemTime},
    },
    layer::SubscriberExt,
    registry::LookupSpan,
    reload,
    util::SubscriberInitExt,
};

pub(crate) use self::stderr::{say, write_in_background};

/// Below `info`, these describe every frame on the wire.
const TRANSPORTS: [&str; 6] = ["h2", "hyper", "rustls", "tonic", "tower", "zbus"];

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Level {
    Error,
    Warn,
    #[value(alias = "")]
    Info,
    Debug,
    Trace,
}

impl From<Level> for LevelFilter {
    fn from(level: Level) -> Self {
        match level {
            Level::Error => Self::ERROR,
            Level::Warn => Self::WARN,
            Level::Info => Self::INFO,
            Level::Debug => Self::DEBUG,
            Level::Trace => Self::TRACE,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "")]
    Text,
    Json,
}

pub(crate) fn init(level: Level, format: Format) {
    set_format(format);
    let (filter, handle) = reload::Layer::new(filter(level.into()));
    FILTER.get_or_init(|| handle);
    // Reporting a failed write to stderr would panic.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| stderr::Stderr)
        .log_internal_errors(false)
        .event_format(Line { text: format::format().with_target(false) });
    tracing_subscriber::registry().with(filter).with(lines).init();
}

/// Only what differs from the kubelet's defaults overrules `--log-level` and `--log-format`.
pub(crate) fn configure(settings: &ServiceSettings) {
    if settings.logs_json {
        set_format(Format::Json);
    }
    // Kubernetes calls 4 its debug level, and traces from 5 up.
    match settings.verbosity {
        ..4 => {}
        4 => set_level(Level::Debug),
        5.. => set_level(Level::Trace),
    }
}

pub(crate) fn set_level(level: impl Into<LevelFilter>) {
    let _subscriber_is_gone = FILTER.get().map(|handle| handle.reload(filter(level.into())));
}

/// Until the next [`set_level`].
pub(crate) fn silence() {
    let _subscriber_is_gone = FILTER.get().map(|handle| handle.reload(Targets::new()));
}

pub(crate) fn set_format(format: Format) {
    IS_JSON.store(format == Format::Json, Ordering::Relaxed);
}

pub(crate) fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

fn filter(level: LevelFilter) -> Targets {
    Targets::new()
        .with_default(level)
        .with_targets(TRANSPORTS.map(|target| (target, level.min(LevelFilter::INFO))))
        // At `warn`, kube logs the body of any answer that it cannot decode, even a Secret's.
        .with_target("kube_client", LevelFilter::ERROR)
}

struct Line {
    text: format::Format,
}

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: format::Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if is_json() {
            return writeln!(out, "{}", json::line(event));
        }
        // The whole line, so that no field can steer a terminal or forge another line.
        let mut line = String::new();
        self.text.format_event(context, format::Writer::new(&mut line), event)?;
        writeln!(out, "{}", printable(line.trim_end()))
    }
}

/// A line that does not come through `tracing`, and that no level leaves out.
fn own_line(level: tracing::Level, message: &str) -> String {
    if is_json() {
        return json::own_line(level, message).to_string();
    }
    let mut time = String::new();
    let _never_fails = SystemTime.format_time(&mut format::Writer::new(&mut time));
    format!("{time} {level:>5} {}", printable(message))
}
