//! Objects that stand alone, each in an envelope that names its kind, and the events around them.

use crate::{
    Error, Schema,
    error::{Cause, MAX_OBJECT_BYTES},
    message::Writer,
    scalar,
    wire::{self, bytes_or_empty},
};

/// Every envelope, which is a `runtime.Unknown`, follows these bytes.
pub(crate) const MAGIC: &[u8] = b"k8s\0";

pub(crate) const NO_MAGIC: Cause = Cause::Malformed("it lacks the prefix k8s");
pub(crate) const OTHER_KIND: Cause = Cause::Malformed("it is of another kind than was asked for");
pub(crate) const ENCODED: Cause = Cause::Malformed("its envelope names a further encoding");

impl Schema {
    /// Appends the JSON of a whole body that holds one object of this kind, or a `Status`.
    ///
    /// # Errors
    ///
    /// If it cannot be converted exactly. `json` may then have grown by a part of it.
    pub fn convert(&self, body: &[u8], json: &mut Vec<u8>) -> Result<(), Error> {
        Ok(self.enveloped(body, json)?)
    }

    fn enveloped(&self, body: &[u8], out: &mut Vec<u8>) -> Result<(), Cause> {
        if body.len() > MAX_OBJECT_BYTES {
            return Err(Cause::TooLarge);
        }
        let envelope = wire::fields(body.strip_prefix(MAGIC).ok_or(NO_MAGIC)?, "runtime.Unknown")?;
        let [type_meta, object, encoding, media_type] = envelope.map(bytes_or_empty);
        if !encoding?.is_empty() || !media_type?.is_empty() {
            return Err(ENCODED);
        }
        let (message, typed) = match read_type(type_meta?)? {
            [_, b"Status"] => (self.status, ("v1", "Status")),
            own if own == [self.api_version.as_bytes(), self.kind.as_bytes()] => {
                (self.root, (&*self.api_version, &*self.kind))
            }
            _ => return Err(OTHER_KIND),
        };
        Writer::new(self, out).object(message, Some(typed), object?)
    }

    /// Appends the line of a `WatchEvent`.
    pub(crate) fn event(&self, event: &[u8], out: &mut Vec<u8>) -> Result<(), Cause> {
        let [r#type, object] = wire::fields(event, "meta.WatchEvent")?.map(bytes_or_empty);
        let [body] = wire::fields(object?, "runtime.RawExtension")?.map(bytes_or_empty);
        out.extend_from_slice(br#"{"type":"#);
        scalar::string(r#type?, out);
        out.extend_from_slice(br#","object":"#);
        self.enveloped(body?, out)?;
        out.extend_from_slice(b"}\n");
        Ok(())
    }
}

/// The `apiVersion` and the `kind` in an envelope.
pub(crate) fn read_type(bytes: &[u8]) -> Result<[&[u8]; 2], Cause> {
    let [api_version, kind] = wire::fields(bytes, "runtime.TypeMeta")?.map(bytes_or_empty);
    Ok([api_version?, kind?])
}
