//! Writes a message as Go's `encoding/json` writes the struct that it came from.
//!
//! Each member and element is written with a comma after it, and [`close`] takes back the last.

use crate::{
    error::{Cause, MAX_DEPTH, MAX_OBJECT_BYTES},
    scalar,
    schema::{Field, MAX_FIELDS, Message, Schema, Shape, Value},
    wire::{self, Payload, bytes_or_empty, take_field},
};

pub(crate) struct Writer<'a> {
    schema: &'a Schema,
    out: &'a mut Vec<u8>,
    /// The length that `out` must not pass.
    limit: usize,
    /// How many objects are open.
    depth: usize,
}

impl<'a> Writer<'a> {
    /// A writer for one object.
    pub(crate) fn new(schema: &'a Schema, out: &'a mut Vec<u8>) -> Self {
        Self { schema, limit: out.len() + MAX_OBJECT_BYTES, out, depth: 0 }
    }

    /// Writes one of the schema's messages. With `typed`, its `apiVersion` and `kind` come first.
    pub(crate) fn object(
        &mut self,
        message: usize,
        typed: Option<(&str, &str)>,
        bytes: &[u8],
    ) -> Result<(), Cause> {
        if self.depth == MAX_DEPTH {
            return Err(Cause::TooDeep);
        }
        self.out.push(b'{');
        if let Some((api_version, kind)) = typed {
            type_meta(api_version, kind, self.out);
        }
        self.depth += 1;
        self.members(&self.schema.messages[message], bytes)?;
        self.depth -= 1;
        close(b'}', self.out);
        if self.out.len() > self.limit { Err(Cause::TooLarge) } else { Ok(()) }
    }

    /// Protobuf has the fields in the order of their numbers, and JSON in the order of the struct.
    /// So a first pass finds those that are to be written, and a second writes them.
    fn members(&mut self, message: &Message, bytes: &[u8]) -> Result<(), Cause> {
        let (mut starts, mut found) = ([0_u32; MAX_FIELDS], 0_u64);
        let (mut rest, mut last) = (bytes, 0);
        while !rest.is_empty() {
            let start = bytes.len() - rest.len();
            let (number, payload) = take_field(&mut rest)?;
            let place = usize::try_from(number).ok().and_then(|number| message.places.get(number));
            let place = place.map_or(usize::MAX, |place| usize::from(*place));
            let field =
                message.fields.get(place).ok_or_else(|| wire::unknown(message.name, number))?;
            if number <= last {
                if number < last
                    || !matches!(field.shape, Shape::List | Shape::Map | Shape::Dropped)
                {
                    return Err(Cause::Malformed("fields are out of order"));
                }
                continue;
            }
            last = number;
            let is_left_out = field.shape == Shape::Dropped
                || (field.shape == Shape::PlainUnlessZero && payload.is_zero());
            // The cast is safe, because an object is smaller than 4 GiB.
            starts[place % MAX_FIELDS] = start as u32;
            found |= u64::from(!is_left_out) << place;
        }

        let mut unwritten = found | message.always;
        while unwritten != 0 {
            let place = unwritten.trailing_zeros() as usize;
            unwritten &= unwritten - 1;
            let start = if found >> place & 1 == 1 { starts[place] as usize } else { bytes.len() };
            self.member(&message.fields[place], &bytes[start..])?;
        }
        Ok(())
    }

    /// `bytes` starts with the field, or is empty if the field is absent.
    #[inline(always)]
    fn member(&mut self, field: &Field, mut bytes: &[u8]) -> Result<(), Cause> {
        let first = if bytes.is_empty() { None } else { Some(take_field(&mut bytes)?) };
        if let (Value::Message(inlined), []) = (field.value, &*field.key) {
            let bytes = bytes_or_empty(first.map(|(_, payload)| payload))?;
            return self.members(&self.schema.messages[usize::from(inlined)], bytes);
        }
        self.out.extend_from_slice(&field.key);
        match (field.shape, first) {
            (Shape::List, Some(first)) => self.list(field.value, first, bytes)?,
            (Shape::Map, Some(first)) => self.map(field.value, first, bytes)?,
            (_, Some((_, payload))) => self.value(field.value, payload)?,
            (Shape::Plain, None) => self.zero(field.value)?,
            (_, None) => self.out.extend_from_slice(b"null"),
        }
        self.out.push(b',');
        Ok(())
    }

    fn list(&mut self, value: Value, first: (u64, Payload<'_>), rest: &[u8]) -> Result<(), Cause> {
        self.out.push(b'[');
        for element in repeats(first, rest) {
            self.value(value, element)?;
            self.out.push(b',');
        }
        close(b']', self.out);
        Ok(())
    }

    fn map(&mut self, value: Value, first: (u64, Payload<'_>), rest: &[u8]) -> Result<(), Cause> {
        self.out.push(b'{');
        let mut last = None;
        for entry in repeats(first, rest) {
            let [key, payload] = wire::fields(entry.bytes()?, "a map's entry")?;
            let key = bytes_or_empty(key)?;
            // Go sorts a map's keys in protobuf as it does in JSON, so keys that are out of order
            // are an error.
            if last.replace(key).is_some_and(|last| last >= key) {
                return Err(Cause::Malformed("a map's keys are out of order"));
            }
            scalar::string(key, self.out);
            self.out.push(b':');
            match payload {
                Some(payload) => self.value(value, payload)?,
                None => self.zero(value)?,
            }
            self.out.push(b',');
        }
        close(b'}', self.out);
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self, value: Value, payload: Payload<'_>) -> Result<(), Cause> {
        let out = &mut *self.out;
        match value {
            Value::String => scalar::string(payload.bytes()?, out),
            Value::Bool => {
                out.extend_from_slice(if payload.number()? == 0 { b"false" } else { b"true" })
            }
            Value::Integer => scalar::integer(payload.number()?.cast_signed(), out),
            Value::Bytes => scalar::base64(payload.bytes()?, out),
            Value::Time => scalar::time(payload.bytes()?, false, out)?,
            Value::MicroTime => scalar::time(payload.bytes()?, true, out)?,
            Value::Quantity => scalar::quantity(payload.bytes()?, out)?,
            Value::IntOrString => scalar::int_or_string(payload.bytes()?, out)?,
            Value::Json => scalar::json(payload.bytes()?, out)?,
            Value::Strings => scalar::strings(payload.bytes()?, out)?,
            Value::Message(message) => self.object(message.into(), None, payload.bytes()?)?,
            Value::Object(message) => {
                let typed = self.schema.messages[usize::from(message)].name.rsplit_once('.');
                self.object(message.into(), typed, payload.bytes()?)?;
            }
        }
        Ok(())
    }

    /// Writes the zero value of a field that is absent and is not a pointer. Go leaves such a field
    /// out of the protobuf only if it is a nil byte slice.
    #[cold]
    fn zero(&mut self, value: Value) -> Result<(), Cause> {
        match value {
            Value::Bytes => self.out.extend_from_slice(b"null"),
            Value::Bool | Value::Integer => self.value(value, Payload::Number(0))?,
            _ => self.value(value, Payload::Bytes(&[]))?,
        }
        Ok(())
    }
}

/// The first value of a repeated field, and those that follow it. They have been checked.
fn repeats<'a>(
    (number, first): (u64, Payload<'a>),
    mut rest: &'a [u8],
) -> impl Iterator<Item = Payload<'a>> {
    std::iter::successors(Some(first), move |_| {
        take_field(&mut rest).ok().filter(|(own, _)| *own == number).map(|(_, payload)| payload)
    })
}

/// The first two members of an object, and a comma.
pub(crate) fn type_meta(api_version: &str, kind: &str, out: &mut Vec<u8>) {
    for part in [r#""kind":""#, kind, r#"","apiVersion":""#, api_version, r#"","#] {
        out.extend_from_slice(part.as_bytes());
    }
}

#[inline]
pub(crate) fn close(bracket: u8, out: &mut Vec<u8>) {
    match out.last_mut() {
        Some(last @ b',') => *last = bracket,
        _ => out.push(bracket),
    }
}
