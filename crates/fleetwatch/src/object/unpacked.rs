//! An object's body, unpacked once for many reads.

use std::fmt;

use serde::de::DeserializeOwned;

use super::{Json, Object, is_secret, json, text};
use crate::Error;

/// An object whose body is at hand, from [`Object::unpack`].
///
/// ```
/// # fn example(pod: fleetwatch::Object) -> Result<(), fleetwatch::Error> {
/// let pod = pod.unpack();
/// let node: Option<String> = pod.field("/spec/nodeName")?;
/// let phase: Option<String> = pod.field("/status/phase")?;
/// # Ok(())
/// # }
/// ```
///
/// It takes several times the memory of the packed object, so drop it once it has been read.
#[derive(Clone)]
pub struct Unpacked {
    object: Object,
    json: Vec<u8>,
}

impl Unpacked {
    pub(super) fn new(object: &Object) -> Self {
        Self { object: object.clone(), json: object.json() }
    }

    /// The whole object, to be walked without decoding it.
    #[doc(hidden)]
    pub fn json(&self) -> Json<'_> {
        Json::new(&self.json)
    }

    /// As [`Object::decode`].
    ///
    /// # Errors
    ///
    /// As that method.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.deserialize(self.json(), "")
    }

    /// As [`Object::field`].
    ///
    /// # Errors
    ///
    /// As that method.
    pub fn field<T: DeserializeOwned>(&self, pointer: &str) -> Result<Option<T>, Error> {
        let value = self.json().at(json::segments(pointer)?);
        value.map(|value| self.deserialize(value, pointer)).transpose()
    }

    fn deserialize<T: DeserializeOwned>(&self, value: Json<'_>, pointer: &str) -> Result<T, Error> {
        // Checking the whole text at once spares serde_json a check of each string.
        let json = text(value.as_bytes());
        // Tracking the path costs time, so only a second attempt does it.
        serde_json::from_str(json).or_else(|_| {
            let mut deserializer = serde_json::Deserializer::from_str(json);
            serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
                let what = if pointer.is_empty() { "" } else { " at " };
                let cause = match is_secret(self.object.resource()) {
                    true => format!("{}: the value does not fit", error.path()),
                    false => error.to_string(),
                };
                let (key, target) = (self.object.key(), std::any::type_name::<T>());
                Error::invalid_input(format!(
                    "cannot read {key}{what}{pointer} as {target}: {cause}"
                ))
            })
        })
    }
}

impl fmt::Debug for Unpacked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unpacked").field(&self.object).finish()
    }
}
