//! Spans of time, as kubectl users know them: `45s`, `3m20s`, `26h`, `2y31d`.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, Serializer};

type Unit = (i64, char);

const SECOND: Unit = (1, 's');
const MINUTE: Unit = (60, 'm');
const HOUR: Unit = (60 * MINUTE.0, 'h');
const DAY: Unit = (24 * HOUR.0, 'd');
const YEAR: Unit = (365 * DAY.0, 'y');

/// Each unit with the count at which the next line takes over, and the unit of its remainder.
const SCALES: [(Unit, i64, Option<Unit>); 8] = [
    (SECOND, 120, None),
    (MINUTE, 10, Some(SECOND)),
    (MINUTE, 180, None),
    (HOUR, 8, Some(MINUTE)),
    (HOUR, 48, None),
    (DAY, 8, Some(HOUR)),
    (DAY, 730, None),
    (YEAR, 8, Some(DAY)),
];

/// What Go writes for a time that was never set: the start of the year 1.
const UNSET: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// A span that is shown rounded. `None` if its start is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Age(pub(super) Option<SignedDuration>);

pub(super) fn since(time: Option<Timestamp>, now: Timestamp) -> Age {
    Age(time.filter(|time| *time != UNSET).map(|time| now.duration_since(time)))
}

impl fmt::Display for Age {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map_or_else(|| "<unknown>".into(), span))
    }
}

impl Serialize for Age {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

fn span(duration: SignedDuration) -> String {
    // A second of clock skew is forgiven, and Go's durations end at 292 years.
    let seconds = match duration.as_secs() {
        ..-1 => return "<invalid>".into(),
        seconds => seconds.clamp(0, 292 * YEAR.0),
    };
    let scale = SCALES.into_iter().find(|((length, _), limit, _)| seconds / length < *limit);
    let ((length, symbol), _, finer) = scale.unwrap_or((YEAR, 0, None));
    let count = seconds / length;
    match finer.map(|(finer, symbol)| (seconds % length / finer, symbol)) {
        Some((rest @ 1.., finer_symbol)) => format!("{count}{symbol}{rest}{finer_symbol}"),
        _ => format!("{count}{symbol}"),
    }
}
