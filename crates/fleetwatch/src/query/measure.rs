//! What text stands for when it is put in order.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

const NANO: i32 = 9;

const DAY: i128 = 86_400;
const SECONDS: [(&str, i128); 6] =
    [("s", 1), ("m", 60), ("h", 3600), ("d", DAY), ("w", 7 * DAY), ("y", 365 * DAY)];

/// Each thing that some text can be read as, in billionths of a unit or of a second.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Measure {
    pub(super) quantity: Option<i128>,
    pub(super) duration: Option<i128>,
    pub(super) time: Option<i128>,
}

/// A value's place in a sorted column, from [`Value::rank`](super::Value::rank).
///
/// Numbers and quantities come first, then durations, then times, each by value. Other text comes
/// last, by its bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rank(Place);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Place {
    Quantity(i128),
    Duration(i128),
    Time(i128),
    Text(String),
}

impl Measure {
    pub(super) fn of(text: &str) -> Self {
        // All of them are short, and start with a sign or a digit.
        if text.len() > 64 || !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
            return Self::default();
        }
        let is_time = text.as_bytes().get(4) == Some(&b'-');
        let time = is_time.then(|| time(text)).flatten();
        Self { quantity: quantity(text), duration: duration(text), time }
    }

    pub(super) fn is_empty(self) -> bool {
        self.quantity.or(self.duration).or(self.time).is_none()
    }

    /// Both as things of one kind, if there is a kind that both can be.
    pub(super) fn pair(self, other: Self) -> Option<(i128, i128)> {
        (self.quantity.zip(other.quantity))
            .or(self.duration.zip(other.duration))
            .or(self.time.zip(other.time))
    }

    pub(super) fn rank(self, text: &str) -> Rank {
        let place = self.quantity.map(Place::Quantity).or(self.duration.map(Place::Duration));
        Rank(place.or(self.time.map(Place::Time)).unwrap_or_else(|| Place::Text(text.to_owned())))
    }
}

/// A number, or a Kubernetes quantity. As there, a finer one is rounded up, and a huge one capped.
fn quantity(text: &str) -> Option<i128> {
    let (sign, text) = signed(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let (factor, exponent) = if let Some(at) = decimal.iter().position(|own| *own == suffix) {
        (1, 3 * at as i32 - NANO)
    } else if let Some(at) = binary.iter().position(|own| *own == suffix) {
        (1 << (10 * (at + 1)), 0)
    } else {
        (1, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into())
    };
    let fraction = &fraction[..fraction.len().min(18)];
    let digits = whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0'));
    let digits = digits.fold(0_u128, |sum, digit| sum.saturating_mul(10).saturating_add(digit));
    let (digits, shift) = (digits.saturating_mul(factor), exponent + NANO - fraction.len() as i32);
    let scale = 10_u128.saturating_pow(shift.unsigned_abs());
    let billionths = if shift < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) };
    Some(sign * i128::try_from(billionths).unwrap_or(i128::MAX))
}

/// Go's durations, and kubectl's ages with their days and years. A huge one is capped.
fn duration(text: &str) -> Option<i128> {
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let ((sign, mut rest), mut sum) = (signed(text), None);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_digit(c)).unwrap_or(rest.len()));
        let (count, unit);
        (count, (unit, rest)) =
            (quantity(number)?, after.split_at(after.find(is_digit).unwrap_or(after.len())));
        let nanoseconds = match unit {
            "" if count == 0 => 0,
            "ns" => count / 1_000_000_000,
            "us" | "µs" => count / 1_000_000,
            "ms" => count / 1000,
            _ => count.saturating_mul(SECONDS.iter().find(|(own, _)| *own == unit)?.1),
        };
        sum = Some(nanoseconds.saturating_add(sum.unwrap_or(0)));
    }
    Some(sign * sum?)
}

/// RFC 3339, or a date, which stands for its start in UTC.
fn time(text: &str) -> Option<i128> {
    let date = || text.parse::<Date>().ok().filter(|_| text.len() == "2000-01-01".len());
    let start = || Some(date()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    text.parse::<Timestamp>().ok().or_else(start).map(Timestamp::as_nanosecond)
}

fn signed(text: &str) -> (i128, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}
