//! One value inside JSON text.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node<'a>(&'a str);

/// A leaf, typed as an API server types it. It displays as the server prints it.
#[derive(Debug, PartialEq)]
pub(crate) enum Scalar {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl<'a> Node<'a> {
    /// Malformed text is a node without members or elements.
    pub(crate) fn root(json: &'a [u8]) -> Self {
        Self(str::from_utf8(json).unwrap_or_default())
    }

    pub(crate) fn json(self) -> &'a str {
        self.0
    }

    pub(crate) fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub(super) fn is_text_with_content(self) -> bool {
        self.0.starts_with('"') && self.0 != r#""""#
    }

    pub(crate) fn scalar(self) -> Option<Scalar> {
        match self.0.as_bytes().first()? {
            b'"' => serde_json::from_str(self.0).ok().map(Scalar::Text),
            b't' | b'f' => self.0.parse().ok().map(Scalar::Boolean),
            _ => self
                .0
                .parse()
                .map(Scalar::Integer)
                .or_else(|_| self.0.parse().map(Scalar::Float))
                .ok(),
        }
    }

    pub(crate) fn member(self, name: &str) -> Option<Self> {
        self.members(Some(name)).pop()
    }

    pub(super) fn elements(self) -> Option<Vec<Self>> {
        let elements: Vec<&RawValue> =
            self.0.starts_with('[').then(|| serde_json::from_str(self.0))?.ok()?;
        Some(elements.into_iter().map(Self::from).collect())
    }

    pub(super) fn children(self) -> Vec<Self> {
        self.elements().unwrap_or_else(|| self.members(None))
    }

    fn members(self, name: Option<&str>) -> Vec<Self> {
        serde_json::Deserializer::from_str(self.0)
            .deserialize_map(Members(name))
            .unwrap_or_default()
    }
}

impl<'a> From<&'a RawValue> for Node<'a> {
    fn from(raw: &'a RawValue) -> Self {
        Self(raw.get())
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

/// Collects the members of one name, or all of them.
struct Members<'n>(Option<&'n str>);

impl<'de> Visitor<'de> for Members<'_> {
    type Value = Vec<Node<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(wanted) = map.next_key_seed(IsWanted(self.0))? {
            if wanted {
                members.push(map.next_value::<&RawValue>()?.into());
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(members)
    }
}

/// Compares a key without copying it.
struct IsWanted<'n>(Option<&'n str>);

impl<'de> DeserializeSeed<'de> for IsWanted<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for IsWanted<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<bool, E> {
        Ok(self.0.is_none_or(|name| name == key))
    }
}
