//! Exact arithmetic on Kubernetes quantities such as `1.5Gi`, `100m` and `2e3`.
//!
//! ```
//! use podwright_core::quantity;
//!
//! assert_eq!(quantity::value("1.5Gi"), Ok(1_610_612_736));
//! assert_eq!(quantity::millis("0.1"), Ok(100));
//! ```

/// The text is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 100m, 1.5Gi or 2e3")]
pub struct InvalidQuantity(String);

/// The quantity in whole units, rounded away from zero and capped at the range of `i64`.
pub fn value(text: &str) -> Result<i64, InvalidQuantity> {
    scaled(text, 0).ok_or_else(|| InvalidQuantity(text.to_owned()))
}

/// The quantity in thousandths, rounded away from zero and capped at the range of `i64`.
pub fn millis(text: &str) -> Result<i64, InvalidQuantity> {
    scaled(text, 3).ok_or_else(|| InvalidQuantity(text.to_owned()))
}

fn scaled(text: &str, scale: i32) -> Option<i64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let number_len =
        unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_len);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (twos, tens) = exponents(suffix)?;
    let tens = i32::from(tens) + scale - i32::try_from(fraction.len()).ok()?;

    let mantissa = digits.saturating_mul(1 << twos);
    let power = 10_u128.saturating_pow(tens.unsigned_abs());
    let magnitude =
        if tens < 0 { mantissa.div_ceil(power) } else { mantissa.saturating_mul(power) };
    let magnitude = i64::try_from(magnitude).unwrap_or(i64::MAX);
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// The powers of two and of ten that a suffix stands for.
fn exponents(suffix: &str) -> Option<(usize, i16)> {
    if let Some(index) =
        ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|known| *known == suffix)
    {
        return Some((10 * (index + 1), 0));
    }
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().zip((-9..).step_by(3));
    match decimal.into_iter().find(|(known, _)| **known == suffix) {
        Some((_, tens)) => Some((0, tens)),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form() {
        let cases = [
            ("0", 0),
            ("+7", 7),
            ("-2k", -2000),
            ("1.5Gi", 3 << 29),
            (".5Ki", 512),
            ("12e3", 12_000),
            ("1E", 10_i64.pow(18)),
        ];
        for (text, expected) in cases {
            assert_eq!(value(text), Ok(expected), "{text}");
        }
        assert_eq!(millis("250m"), Ok(250));
        assert_eq!(millis("2."), Ok(2000));
    }

    #[test]
    fn rounds_up_and_saturates() {
        assert_eq!(value("1m"), Ok(1));
        assert_eq!(millis("1n"), Ok(1));
        assert_eq!(value("1e-999"), Ok(1));
        assert_eq!(value("1e999"), Ok(i64::MAX));
        assert_eq!(millis("8Ei"), Ok(i64::MAX));
    }

    #[test]
    fn rejects_what_is_no_quantity() {
        for text in ["", ".", "Gi", "1GB", "1.2.3", "1 Gi", "--1", "1e", "1e99999", "١"] {
            assert!(value(text).is_err(), "{text}");
        }
    }
}
