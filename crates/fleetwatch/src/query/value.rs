//! What a field holds.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use super::measure::{Measure, Rank};
use crate::object::Json;

/// One value of a [`Field`](super::Field).
///
/// With `serde_json` it is written as the JSON that it came from, and can be read back. Two values
/// are equal if they are written alike.
#[derive(Clone, Debug)]
pub struct Value {
    text: String,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Text,
    /// A number, a boolean or a container.
    Json,
    Seconds(i64),
}

impl Value {
    /// A string.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), form: Form::Text }
    }

    /// Any JSON value but `null`, which counts as none.
    pub fn json(json: Json<'_>) -> Option<Self> {
        let written = || String::from_utf8_lossy(json.as_bytes()).into_owned();
        match json.text() {
            Some(text) => Some(Self::text(text)),
            None => {
                (json.as_bytes() != b"null").then(|| Self { text: written(), form: Form::Json })
            }
        }
    }

    /// A span of time that is shown rounded, as an age is, but is put in order by its `seconds`.
    pub fn span(shown: impl Into<String>, seconds: i64) -> Self {
        Self { text: shown.into(), form: Form::Seconds(seconds) }
    }

    /// A string's text, or else the value as JSON.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// An array's elements, or else the value itself.
    pub fn flatten(&self) -> Vec<Self> {
        self.elements().unwrap_or_else(|| vec![self.clone()])
    }

    /// Its place in a sorted column.
    pub fn rank(&self) -> Rank {
        self.measure().rank(&self.text)
    }

    /// `None` unless it is an array.
    pub(super) fn elements(&self) -> Option<Vec<Self>> {
        let is_array = self.form == Form::Json && self.text.starts_with('[');
        is_array
            .then(|| Json::new(self.text.as_bytes()).elements().filter_map(Self::json).collect())
    }

    pub(super) fn measure(&self) -> Measure {
        match self.form {
            Form::Seconds(seconds) => Measure {
                duration: Some(i128::from(seconds) * 1_000_000_000),
                ..Measure::default()
            },
            Form::Text | Form::Json => Measure::of(&self.text),
        }
    }

    /// Whether it is what a table prints for no value: nothing, or a word such as `<none>`.
    pub(super) fn is_placeholder(&self) -> bool {
        self.text.is_empty() || (self.text.starts_with('<') && self.text.ends_with('>'))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && (self.form == Form::Json) == (other.form == Form::Json)
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.form != Form::Json {
            return serializer.serialize_str(&self.text);
        }
        let raw: &RawValue = serde_json::from_str(&self.text).map_err(ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Self::json(Json::new(raw.get().as_bytes()))
            .ok_or_else(|| de::Error::custom("null is no value"))
    }
}
