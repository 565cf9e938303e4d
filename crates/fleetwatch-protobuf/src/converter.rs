//! Lists and watches, which are converted as they arrive.

use std::sync::Arc;

use crate::{
    Error, Schema,
    error::{Cause, MAX_OBJECT_BYTES},
    message::{Writer, type_meta},
    object::{ENCODED, MAGIC, NO_MAGIC, OTHER_KIND, read_type},
    wire,
};

/// Room for most objects. Buffers of one size leave an allocator fewer part-filled pages.
const USUAL_BYTES: usize = 16 << 10;

/// Converts the body of one response, in pieces of any size.
///
/// It holds no more than one object, and nothing between two of them.
#[derive(Debug)]
pub struct Converter {
    schema: Arc<Schema>,
    next: Next,
    /// The start of the next part, if that was cut off by the end of a piece.
    pending: Vec<u8>,
}

/// The part of the body that comes next.
#[derive(Clone, Copy, Debug)]
enum Next {
    /// A watch is a series of events, each after its length in four bytes.
    Event,
    /// A list is an envelope, which has the list's type and then the list itself.
    Magic,
    ListType,
    ListLength,
    /// Within the list, of which this many bytes are left.
    ListMetadata(u64),
    Item {
        left: u64,
        is_first: bool,
    },
    /// The envelope's last fields, which are empty.
    Trailer,
}

/// What became of a try to convert the next part.
enum Step {
    Took(usize),
    /// It takes at least this many bytes in all.
    Needs(usize),
}

impl Converter {
    /// For a list, or one page of it.
    pub fn list(schema: Arc<Schema>) -> Self {
        Self { schema, next: Next::Magic, pending: Vec::new() }
    }

    /// For a watch. Each event becomes one line.
    pub fn watch(schema: Arc<Schema>) -> Self {
        Self { schema, next: Next::Event, pending: Vec::new() }
    }

    /// Takes the next part from the front of `input`, and appends its JSON, which is at most one
    /// item or event. It returns `false` once it has taken all of `input` and needs more.
    ///
    /// # Errors
    ///
    /// If that part cannot be converted exactly. Nothing is then appended, and the rest of the
    /// response is of no use.
    pub fn convert(&mut self, input: &mut &[u8], json: &mut Vec<u8>) -> Result<bool, Error> {
        let before = json.len();
        let outcome = self.convert_next(input, json);
        Ok(outcome.inspect_err(|_| json.truncate(before))?)
    }

    /// Whether the body may end here.
    pub fn is_complete(&self) -> bool {
        self.pending.is_empty() && matches!(self.next, Next::Event | Next::Trailer)
    }

    fn convert_next(&mut self, input: &mut &[u8], out: &mut Vec<u8>) -> Result<bool, Cause> {
        let Self { schema, next, pending } = self;
        loop {
            let is_cut = !pending.is_empty();
            match next.step(schema, if is_cut { pending } else { input }, out)? {
                Step::Took(count) => {
                    // `pending` never holds more than the part that has just been converted.
                    *pending = Vec::new();
                    *input = &input[if is_cut { 0 } else { count }..];
                    return Ok(true);
                }
                Step::Needs(_) if input.is_empty() => return Ok(false),
                Step::Needs(total) => {
                    let (taken, rest) = input.split_at(input.len().min(total - pending.len()));
                    pending.reserve(USUAL_BYTES.saturating_sub(pending.len()));
                    pending.extend_from_slice(taken);
                    *input = rest;
                }
            }
        }
    }
}

impl Next {
    fn step(&mut self, schema: &Schema, bytes: &[u8], out: &mut Vec<u8>) -> Result<Step, Cause> {
        let mut rest = bytes;
        let (number, length) = match *self {
            Self::Magic | Self::Event => {
                let Some((first, after)) = bytes.split_first_chunk() else {
                    return Ok(Step::Needs(4));
                };
                rest = after;
                match self {
                    Self::Event => (0, u32::from_be_bytes(*first).into()),
                    _ if first == MAGIC => (0, 0),
                    _ => return Err(NO_MAGIC),
                }
            }
            _ => match wire::take_header(&mut rest)? {
                Some(header) => header,
                None => return Ok(Step::Needs(bytes.len() + 1)),
            },
        };
        let header = bytes.len() - rest.len();
        if let (Self::ListLength, 2) = (*self, number) {
            *self = Self::ListMetadata(length);
            return Ok(Step::Took(header));
        }
        let length = usize::try_from(length).ok().filter(|length| *length <= MAX_OBJECT_BYTES);
        let total = header + length.ok_or(Cause::TooLarge)?;
        let Some(part) = bytes.get(header..total) else { return Ok(Step::Needs(total)) };
        *self = self.write(schema, (number, part), total as u64, out)?;
        Ok(Step::Took(total))
    }

    /// Converts a part that has arrived whole, and which took `size` bytes with its header.
    fn write(
        self,
        schema: &Schema,
        (number, part): (u64, &[u8]),
        size: u64,
        out: &mut Vec<u8>,
    ) -> Result<Self, Cause> {
        Ok(match (self, number) {
            (Self::Event, _) => schema.event(part, out).map(|()| self)?,
            (Self::Magic, _) => Self::ListType,
            (Self::ListType, 1) => {
                let kind = format!("{}List", schema.kind);
                if read_type(part)? != [schema.api_version.as_bytes(), kind.as_bytes()] {
                    return Err(OTHER_KIND);
                }
                out.push(b'{');
                type_meta(&schema.api_version, &kind, out);
                Self::ListLength
            }
            (Self::ListMetadata(left), 1) => {
                out.extend_from_slice(br#""metadata":"#);
                Writer::new(schema, out).object(schema.list_metadata, None, part)?;
                out.extend_from_slice(br#","items":["#);
                Self::within_list(left.checked_sub(size), true, out)?
            }
            (Self::Item { left, is_first }, 2) => {
                out.extend((!is_first).then_some(b','));
                Writer::new(schema, out).object(schema.root, None, part)?;
                Self::within_list(left.checked_sub(size), false, out)?
            }
            (Self::Trailer, 3 | 4) if part.is_empty() => self,
            (Self::Trailer, 3 | 4) => return Err(ENCODED),
            _ => return Err(wire::unknown("a list", number)),
        })
    }

    fn within_list(left: Option<u64>, is_first: bool, out: &mut Vec<u8>) -> Result<Self, Cause> {
        match left.ok_or(Cause::Malformed("an item is longer than its list"))? {
            0 => {
                out.extend_from_slice(b"]}");
                Ok(Self::Trailer)
            }
            left => Ok(Self::Item { left, is_first }),
        }
    }
}
