//! Protobuf's own encoding: numbers, and fields that follow their number.

use crate::error::Cause;

const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;

const TRUNCATED: Cause = Cause::Malformed("a field is longer than its message");
pub(crate) const WRONG_TYPE: Cause = Cause::Malformed("a field has the wrong wire type");

/// The value of a field. Kubernetes uses no other wire types.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Payload<'a> {
    #[inline]
    pub(crate) fn number(self) -> Result<u64, Cause> {
        if let Self::Number(number) = self { Ok(number) } else { Err(WRONG_TYPE) }
    }

    #[inline]
    pub(crate) fn bytes(self) -> Result<&'a [u8], Cause> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(WRONG_TYPE) }
    }

    #[inline]
    pub(crate) fn is_zero(self) -> bool {
        matches!(self, Self::Number(0) | Self::Bytes([]))
    }
}

/// `None` if the input ends first.
#[inline(always)]
fn take_varint(input: &mut &[u8]) -> Result<Option<u64>, Cause> {
    // Nearly every tag and length has one byte or two.
    let (number, rest) = match *input {
        [byte @ ..0x80, rest @ ..] => (u64::from(*byte), rest),
        [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        _ => return take_long_varint(input),
    };
    *input = rest;
    Ok(Some(number))
}

fn take_long_varint(input: &mut &[u8]) -> Result<Option<u64>, Cause> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let Some(&byte) = input.split_off_first() else { return Ok(None) };
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(Some(number));
        }
    }
    Err(Cause::Malformed("a number has more than ten bytes"))
}

/// Takes the number and the length of a field that holds bytes. `None` if the input ends first.
pub(crate) fn take_header(input: &mut &[u8]) -> Result<Option<(u64, u64)>, Cause> {
    let Some(tag) = take_varint(input)? else { return Ok(None) };
    if tag & 7 != LENGTH_DELIMITED {
        return Err(WRONG_TYPE);
    }
    Ok(take_varint(input)?.map(|length| (tag >> 3, length)))
}

/// Takes one field of a message that is all at hand.
#[inline(always)]
pub(crate) fn take_field<'a>(input: &mut &'a [u8]) -> Result<(u64, Payload<'a>), Cause> {
    let tag = take_varint(input)?.ok_or(TRUNCATED)?;
    let value = take_varint(input)?.ok_or(TRUNCATED)?;
    let payload = match tag & 7 {
        VARINT => Payload::Number(value),
        LENGTH_DELIMITED => {
            let length = usize::try_from(value).map_err(|_| TRUNCATED)?;
            Payload::Bytes(input.split_off(..length).ok_or(TRUNCATED)?)
        }
        _ => return Err(WRONG_TYPE),
    };
    Ok((tag >> 3, payload))
}

/// The fields of a small message, whose numbers are 1 to `N` and which repeats none of them.
#[inline]
pub(crate) fn fields<'a, const N: usize>(
    mut input: &'a [u8],
    message: &'static str,
) -> Result<[Option<Payload<'a>>; N], Cause> {
    let mut fields = [None; N];
    while !input.is_empty() {
        let (number, payload) = take_field(&mut input)?;
        let place = usize::try_from(number).ok().and_then(|number| number.checked_sub(1));
        match place.and_then(|place| fields.get_mut(place)) {
            Some(slot @ None) => *slot = Some(payload),
            Some(Some(_)) => return Err(Cause::Malformed("a field is repeated")),
            None => return Err(unknown(message, number)),
        }
    }
    Ok(fields)
}

/// The bytes of a field, which are none if it is absent.
#[inline]
pub(crate) fn bytes_or_empty(field: Option<Payload<'_>>) -> Result<&[u8], Cause> {
    field.map_or(Ok(&[]), Payload::bytes)
}

#[inline]
pub(crate) fn number_or_zero(field: Option<Payload<'_>>) -> Result<i64, Cause> {
    field.map_or(Ok(0), Payload::number).map(u64::cast_signed)
}

pub(crate) fn unknown(message: &'static str, number: u64) -> Cause {
    Cause::UnknownField { message, number: number.try_into().unwrap_or(u32::MAX) }
}
