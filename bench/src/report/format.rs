//! Numbers as people read them.

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Seconds,
    Bytes,
    Cores,
    Count,
}

impl Unit {
    pub(super) fn show(self, value: f64) -> String {
        let steps: &[(f64, &str)] = match self {
            Self::Seconds => &[(1e-6, " µs"), (1e-3, " ms"), (1.0, " s")],
            Self::Bytes => &[(1.0, " B"), (1024.0, " KiB"), (1024.0 * 1024.0, " MiB")],
            Self::Cores => &[(0.01, "%")],
            Self::Count => &[(1.0, "")],
        };
        let (size, suffix) = steps.iter().rfind(|(size, _)| value >= *size).unwrap_or(&steps[0]);
        format!("{}{suffix}", number(value / size))
    }
}

/// Three significant digits, or all of the whole part, with no trailing zeros.
pub(super) fn number(value: f64) -> String {
    if value.abs() < 100.0 {
        let decimals = (2.0 - value.abs().log10().floor()).clamp(1.0, 6.0) as usize;
        return format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').into();
    }
    let mut text = format!("{:.0}", value.abs());
    for end in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(end, ',');
    }
    if value < 0.0 { format!("-{text}") } else { text }
}

/// Such as `1/8 of` or `1.1 ×`.
pub(super) fn ratio(value: f64) -> String {
    if value > 0.0 && value <= 0.5 {
        format!("1/{} of", number(value.recip()))
    } else {
        format!("{} ×", number(value))
    }
}
