//! Durations, as Kubernetes writes them.

use std::time::Duration;

/// A duration in Go's syntax, as in `1h2m0.5s`.
pub fn parse(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = Duration::ZERO;
    let mut rest = if text == "0" { "0s" } else { text };
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let seconds = match unit {
            "h" => 3600.0,
            "m" => 60.0,
            "s" => 1.0,
            "ms" => 1e-3,
            "us" | "µs" => 1e-6,
            "ns" => 1e-9,
            _ => return None,
        };
        let part = Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?;
        total = total.checked_add(part)?;
        rest = tail;
        if rest.is_empty() {
            return Some(total);
        }
    }
}

/// A duration as the kubelet's messages print it, such as `1m20s` or `235ms`.
pub fn go_format(duration: Duration) -> String {
    let (minutes, millis) = (duration.as_secs() / 60, duration.as_millis() % 60_000);
    let seconds = millis as f64 / 1000.0;
    match minutes {
        0 if (1..1000).contains(&millis) => format!("{millis}ms"),
        0 => format!("{seconds}s"),
        1..60 => format!("{minutes}m{seconds}s"),
        _ => format!("{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

/// A pod's count of seconds, in a range that can safely be added to an instant.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, u32::MAX.into()).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_like_the_kubelets() {
        let texts = [235, 1500, 10_000, 80_000, 300_000]
            .map(|millis| go_format(Duration::from_millis(millis)));
        assert_eq!(texts, ["235ms", "1.5s", "10s", "1m20s", "5m0s"]);
    }
}
