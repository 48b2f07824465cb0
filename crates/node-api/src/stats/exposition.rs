//! Prometheus's text format. metrics-server needs a time on each sample, which the client crates
//! do not write.

use std::{borrow::Cow, fmt::Write};

use k8s_openapi::jiff::Timestamp;
use podwright_core::{
    histogram::Histogram,
    metric::{Metric, Type},
};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A page of metrics that is being written.
#[derive(Debug, Default)]
pub struct Exposition {
    pub(super) text: String,
    family: &'static str,
    /// The family's `HELP` and `TYPE`, until it has a sample.
    header: String,
}

impl Exposition {
    /// Begins a metric. It is left out if no sample follows.
    pub fn family(&mut self, name: &'static str, kind: Type, help: &'static str) -> &mut Self {
        let kind = match kind {
            Type::Counter => "counter",
            Type::Gauge => "gauge",
            Type::Histogram(_) => "histogram",
        };
        self.family = name;
        self.header = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        self
    }

    /// Adds a sample to the metric that was last begun. A label's value may be any text.
    pub fn sample(&mut self, labels: &[(&'static str, &str)], value: f64) -> &mut Self {
        self.line("", labels, value, None)
    }

    /// Adds a whole metric.
    pub fn metric(&mut self, metric: &Metric) {
        self.begin_metric(metric);
        self.series(metric, &[]);
    }

    pub(super) fn begin_metric(&mut self, metric: &Metric) {
        self.family(metric.name, metric.kind, metric.help);
    }

    /// Adds the series of a metric that has been begun, each with these further labels.
    pub(super) fn series(&mut self, metric: &Metric, more: &[(&str, &str)]) {
        metric.for_each(|series| {
            let own = metric.labels.iter().zip(&series.labels).map(|(name, it)| (*name, &**it));
            let labels = Vec::from_iter(own.chain(more.iter().copied()));
            match metric.kind {
                Type::Histogram(_) => self.histogram(&labels, &series.durations),
                _ => _ = self.line("", &labels, series.value, None),
            }
        });
    }

    pub(super) fn histogram(&mut self, labels: &[(&str, &str)], histogram: &Histogram) {
        // Buckets are most of a page, so what they share is written once.
        let mut head = format!("{}_bucket{{", self.family);
        for (name, value) in labels {
            head.extend([name, "=\"", &*escaped(value), "\","]);
        }
        self.text += &std::mem::take(&mut self.header);
        for (bound, count) in &histogram.buckets {
            let _never_fails = writeln!(self.text, "{head}le=\"{bound}\"}} {count}");
        }
        let _never_fails = writeln!(self.text, "{head}le=\"+Inf\"}} {}", histogram.count);
        self.line("_sum", labels, histogram.sum.as_secs_f64(), None);
        self.line("_count", labels, histogram.count as f64, None);
    }

    pub(super) fn line(
        &mut self,
        suffix: &str,
        labels: &[(&str, &str)],
        value: f64,
        time: Option<Timestamp>,
    ) -> &mut Self {
        let text = &mut self.text;
        text.extend([&std::mem::take(&mut self.header), self.family, suffix]);
        for (index, (name, value)) in labels.iter().enumerate() {
            let value = escaped(value);
            text.extend([if index == 0 { "{" } else { "," }, name, "=\"", &value, "\""]);
        }
        let close = if labels.is_empty() { "" } else { "}" };
        let _never_fails = match time {
            Some(time) => writeln!(text, "{close} {value} {}", time.as_millisecond()),
            None => writeln!(text, "{close} {value}"),
        };
        self
    }
}

/// Labels to go after others: each has a comma before it.
pub(super) fn labels(pairs: &[(&str, &str)]) -> String {
    let mut text = String::with_capacity(512);
    for (name, value) in pairs {
        text.extend([",", name, "=\"", &escaped(value), "\""]);
    }
    text
}

fn escaped(value: &str) -> Cow<'_, str> {
    match memchr::memchr3(b'\\', b'"', b'\n', value.as_bytes()) {
        None => value.into(),
        Some(_) => value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n").into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_value_stays_text_and_an_empty_family_is_left_out() {
        let mut page = Exposition::default();
        page.family("none", Type::Gauge, "Nothing");
        page.family("calls_total", Type::Counter, "Calls").sample(&[], 1.0);
        let time = Timestamp::from_millisecond(1500).ok();
        page.line("", &[("a", "x\"} 9\n\\"), ("b", "")], 0.25, time);
        let expected = "# HELP calls_total Calls\n# TYPE calls_total counter\ncalls_total 1\n\
                        calls_total{a=\"x\\\"} 9\\n\\\\\",b=\"\"} 0.25 1500\n";
        assert_eq!(page.text, expected);
    }

    #[test]
    fn a_histogram_has_its_labels_on_each_line() {
        let metric = Metric::new("took", Type::Histogram(&[0.5, 2.0]), &["a"], "Calls");
        metric.observe(&["\""], std::time::Duration::from_secs(1));
        let mut page = Exposition::default();
        page.begin_metric(&metric);
        page.series(&metric, &[("b", "x")]);
        let expected = r#"# HELP took Calls
# TYPE took histogram
took_bucket{a="\"",b="x",le="0.5"} 0
took_bucket{a="\"",b="x",le="2"} 1
took_bucket{a="\"",b="x",le="+Inf"} 1
took_sum{a="\"",b="x"} 1
took_count{a="\"",b="x"} 1
"#;
        assert_eq!(page.text, expected);
    }
}
