//! Exact arithmetic on Kubernetes quantities such as `1.5Gi`, `100m` and `2e3`.
//!
//! ```
//! use pod_manager::quantity;
//!
//! assert_eq!(quantity::value("1.5Gi"), Ok(1_610_612_736));
//! assert_eq!(quantity::millis("0.1"), Ok(100));
//! ```

use std::time::Duration;

#[doc(inline)]
pub use pod_source::quantity::{InvalidQuantity, millis, value};

/// A duration in Go's syntax, as in `1h2m0.5s`.
pub fn duration(text: &str) -> Option<Duration> {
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
