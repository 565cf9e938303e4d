//! JSON objects whose keys are matched as Go matches them, whatever their letter case.

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, Visitor},
    forward_to_deserialize_any,
};
use serde_json::{Map, Value};

/// A struct whose fields are matched in any letter case. The keys of the maps within it are left as
/// they are.
#[derive(Default)]
pub(super) struct AnyCase<T>(pub(super) T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(Respelled(Map::deserialize(deserializer)?)).map(Self).map_err(Error::custom)
    }
}

struct Respelled(Map<String, Value>);

impl<'de> Deserializer<'de> for Respelled {
    type Error = serde_json::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        let respell = |(key, value): (String, Value)| {
            let field = fields.iter().find(|field| field.eq_ignore_ascii_case(&key))?;
            Some(((*field).to_owned(), value))
        };
        Value::Object(self.0.into_iter().filter_map(respell).collect()).deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        Value::Object(self.0).deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
