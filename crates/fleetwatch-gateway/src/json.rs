//! Writing JSON, and reading its leaves as an API server does.

use std::fmt;

use fleetwatch::internal::Json;
use serde::Serialize;

pub(crate) fn append(out: &mut Vec<u8>, value: &impl Serialize) {
    // A vector takes every write, and no type here has a map with keys other than strings.
    let _ = serde_json::to_writer(out, value);
}

pub(crate) fn is_null(value: Json<'_>) -> bool {
    value.as_bytes() == b"null"
}

/// A leaf, typed as an API server types it. It displays as the server prints it.
#[derive(Debug, PartialEq)]
pub(crate) enum Scalar {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Scalar {
    pub(crate) fn of(value: Json<'_>) -> Option<Self> {
        let written = || str::from_utf8(value.as_bytes()).ok();
        match value.as_bytes().first()? {
            b'"' => value.text().map(|text| Self::Text(text.into_owned())),
            b't' | b'f' => written()?.parse().ok().map(Self::Boolean),
            b'-' | b'0'..=b'9' => {
                let number = written()?;
                number.parse().map(Self::Integer).or_else(|_| number.parse().map(Self::Float)).ok()
            }
            _ => None,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
            // Go's `%g`.
            Self::Float(value) => {
                let scientific = format!("{value:e}");
                let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
                match exponent.parse::<i32>() {
                    Ok(exponent @ (..-4 | 6..)) => write!(f, "{digits}e{exponent:+03}"),
                    _ => value.fmt(f),
                }
            }
        }
    }
}
