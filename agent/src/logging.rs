//! The log, on stderr.

use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

/// Below `info`, these describe every frame on the wire.
const TRANSPORTS: [&str; 5] = ["h2", "hyper", "rustls", "tonic", "tower"];

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Level {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

pub(crate) fn init(level: Level) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
        Level::Trace => LevelFilter::TRACE,
    };
    let filter = Targets::new()
        .with_default(level)
        .with_targets(TRANSPORTS.map(|target| (target, level.min(LevelFilter::INFO))))
        // At `warn`, kube logs the body of any answer that it cannot decode, even a Secret's.
        .with_target("kube_client", LevelFilter::ERROR);
    // Reporting a failed write to stderr would panic.
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(filter).with(format).init();
}

/// Outside text, as one line that cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}
