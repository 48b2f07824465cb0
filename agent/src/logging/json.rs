//! A log line in JSON, with the kubelet's `ts`, `msg` and `v`.

use std::{fmt, time::UNIX_EPOCH};

use serde_json::{Map, Value};
use tracing::{
    Event, Level,
    field::{Field, Visit},
};

pub(super) fn line(event: &Event<'_>) -> Value {
    let mut fields = Fields::default();
    event.record(&mut fields);
    stamped(fields.0, *event.metadata().level())
}

pub(super) fn own_line(level: Level, message: &str) -> Value {
    stamped(Map::from_iter([("msg".into(), super::printable(message).into())]), level)
}

fn stamped(mut line: Map<String, Value>, level: Level) -> Value {
    let micros = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    line.insert("ts".into(), (micros as f64 / 1000.0).into());
    line.insert("level".into(), level.as_str().to_lowercase().into());
    // The kubelet marks an error by leaving `v` out.
    let verbosity = match level {
        Level::ERROR => None,
        Level::DEBUG => Some(4),
        Level::TRACE => Some(6),
        _ => Some(0),
    };
    line.extend(verbosity.map(|verbosity| ("v".into(), verbosity.into())));
    line.into()
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        let name = match field.name() {
            "message" => "msg",
            "error" => "err",
            other => other,
        };
        self.0.insert(name.into(), super::printable(value).into());
    }
}
