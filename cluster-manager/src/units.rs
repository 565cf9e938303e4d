//! Sizes, counts and durations, as flags take them.

use std::time::Duration;

const UNITS: [(&str, u64); 9] = [
    ("", 1),
    ("k", 1000),
    ("m", 1000_u64.pow(2)),
    ("g", 1000_u64.pow(3)),
    ("t", 1000_u64.pow(4)),
    ("ki", 1 << 10),
    ("mi", 1 << 20),
    ("gi", 1 << 30),
    ("ti", 1 << 40),
];

/// Far enough off to mean never, and near enough to add to any clock.
const LONGEST: Duration = Duration::from_hours(10 * 365 * 24);

/// Reads `512Mi`, `4GiB`, `10MB` or a plain number of bytes.
pub(crate) fn bytes(text: &str) -> Result<usize, String> {
    let lower = text.to_ascii_lowercase();
    let unit = lower.trim_start_matches(|c: char| c.is_ascii_digit());
    let number = lower[..lower.len() - unit.len()].parse::<u64>().ok();
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let factor = UNITS.iter().find(|(name, _)| *name == unit).map(|(_, factor)| *factor);
    let (number, factor) = number.zip(factor).ok_or("write a size such as 512Mi or 4Gi")?;
    let size = number.checked_mul(factor).and_then(|size| usize::try_from(size).ok());
    match size.ok_or("that size is too large")? {
        0 => Err("the size must be more than zero".into()),
        size => Ok(size),
    }
}

/// Reads `30s` or `1h30m`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    // humantime panics where the parts add up to exactly 2^64 seconds, which takes more digits.
    if text.bytes().filter(u8::is_ascii_digit).count() > 20 {
        return Err("that time has too many digits".into());
    }
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("the time must be more than zero".into()),
        Ok(duration) => Ok(duration.min(LONGEST)),
        Err(_) => Err("write a time such as 30s or 5m".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        for (text, size) in [("7", 7), ("2k", 2000), ("2Ki", 2048), ("3MiB", 3 << 20), ("9B", 9)] {
            assert_eq!(bytes(text), Ok(size), "{text}");
        }
        for text in ["", "0", "Gi", "-1", "1.5Gi", "1x", "1é", "99999999999Ti"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_has_a_unit_and_fits_a_clock() {
        assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("500000000000y"), Ok(LONGEST));
        assert!(duration("30").is_err() && duration("0s").is_err());
        assert!(duration("18446744073709551615s1000ms").is_err());
    }
}
