//! Reading one value: the loop that most bytes of most objects pass through.

use super::{Malformed, Sink, is_space, nested::Nested, vector};

/// How deeply an object may nest, counting itself.
pub(crate) const MAX_DEPTH: usize = 512;

/// Reads one JSON value of any type.
///
/// What it copies is checked against the grammar and has no whitespace between tokens. Whether
/// strings are UTF-8 is left to the caller, who can check a whole copy at once.
#[derive(Debug)]
pub(crate) struct Value {
    state: Expecting,
    escape: Escape,
    number: Number,
    /// What is still to come of `true`, `false` or `null`.
    literal: &'static [u8],
    depth: usize,
    max_depth: usize,
    /// One bit for each open container, set if it is an object.
    objects: [u64; MAX_DEPTH / 64],
    skipping: Option<Nested>,
}

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Expecting {
    KeyOrEnd,
    Key,
    InKey,
    Colon,
    ValueOrEnd,
    Value,
    InString,
    InNumber,
    InLiteral,
    CommaOrEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Escape {
    None,
    Started,
    HexDigits(u8),
}

/// The last part of a number that has been read.
#[derive(Clone, Copy, Debug)]
enum Number {
    Minus,
    Zero,
    Integer,
    Point,
    Fraction,
    E,
    ExponentSign,
    Exponent,
}

/// Why the loop in [`Value::run`] was left early.
enum Stop {
    NeedsInput,
    /// The value nests too deeply. This is the bracket that passed the limit.
    TooDeep(u8),
    Expected(&'static str),
}

impl Default for Value {
    fn default() -> Self {
        Self::within(MAX_DEPTH)
    }
}

impl Value {
    /// A reader that stops copying if the value nests more than `max_depth` levels.
    pub(crate) fn within(max_depth: usize) -> Self {
        Self {
            state: Expecting::Value,
            escape: Escape::None,
            number: Number::Minus,
            literal: b"",
            depth: 0,
            max_depth: max_depth.min(MAX_DEPTH),
            objects: [0; _],
            skipping: None,
        }
    }

    /// Copies the value to `sink`, and returns whether it has ended.
    pub(crate) fn copy(&mut self, input: &mut &[u8], sink: &mut Sink) -> Result<bool, Malformed> {
        if self.skipping.is_none() {
            let mut cursor = Cursor { bytes: input, at: 0, copied: 0, sink };
            let outcome = self.run(&mut cursor);
            *input = cursor.finish();
            match outcome {
                Ok(()) => return Ok(true),
                Err(Stop::NeedsInput) => return Ok(false),
                Err(Stop::Expected(what)) => return Err(Malformed::expected(what)),
                Err(Stop::TooDeep(opener)) => {
                    self.skipping = Some(Nested::new(self.depth + 1, opener))
                }
            }
        }
        Ok(self.skipping.as_mut().is_some_and(|nested| nested.skip(input)))
    }

    /// Passes over the value, and returns whether it has ended. Containers are not checked.
    pub(crate) fn skip(&mut self, input: &mut &[u8]) -> Result<bool, Malformed> {
        self.max_depth = 0;
        self.copy(input, &mut Sink::new(0))
    }

    /// Whether the copy is incomplete because the value nests too deeply.
    pub(crate) fn is_too_deep(&self) -> bool {
        self.skipping.is_some()
    }

    #[inline(always)]
    fn run(&mut self, cursor: &mut Cursor<'_, '_>) -> Result<(), Stop> {
        let mut state = self.state;
        let outcome = self.follow_grammar(&mut state, cursor);
        self.state = state;
        outcome
    }

    /// The states are tested in the order in which they follow each other, not matched, so that a
    /// member runs straight through without an indirect jump for each token.
    #[inline(always)]
    fn follow_grammar(
        &mut self,
        state: &mut Expecting,
        cursor: &mut Cursor<'_, '_>,
    ) -> Result<(), Stop> {
        let mut in_object = self.in_object();
        loop {
            if matches!(state, Expecting::Key | Expecting::KeyOrEnd) {
                *state = match cursor.token()? {
                    b'"' => Expecting::InKey,
                    b'}' if *state == Expecting::KeyOrEnd => self.close(&mut in_object),
                    _ => return Err(Stop::Expected("a key")),
                };
            }
            if *state == Expecting::InKey {
                self.string(cursor)?;
                *state = Expecting::Colon;
            }
            if *state == Expecting::Colon {
                if cursor.token()? != b':' {
                    return Err(Stop::Expected("a colon"));
                }
                *state = Expecting::Value;
            }
            if matches!(state, Expecting::Value | Expecting::ValueOrEnd) {
                let byte = cursor.token()?;
                *state = if byte == b'"' {
                    Expecting::InString
                } else if byte == b'{' || byte == b'[' {
                    in_object = byte == b'{';
                    self.open(in_object)?;
                    *state = if in_object { Expecting::KeyOrEnd } else { Expecting::ValueOrEnd };
                    continue;
                } else if byte == b']' && *state == Expecting::ValueOrEnd {
                    self.close(&mut in_object)
                } else {
                    self.start_scalar(byte)?
                };
            }
            match state {
                Expecting::InString => self.string(cursor)?,
                Expecting::InNumber => self.number(cursor)?,
                Expecting::InLiteral => self.literal(cursor)?,
                _ => {}
            }
            *state = Expecting::CommaOrEnd;
            loop {
                if self.depth == 0 {
                    return Ok(());
                }
                match (cursor.token()?, in_object) {
                    (b',', _) => break,
                    (b'}', true) | (b']', false) => self.close(&mut in_object),
                    _ => return Err(Stop::Expected("a comma or a closing bracket")),
                };
            }
            *state = if in_object { Expecting::Key } else { Expecting::Value };
        }
    }

    #[inline(always)]
    fn in_object(&self) -> bool {
        let level = self.depth.saturating_sub(1) % MAX_DEPTH;
        self.objects[level / 64] >> (level % 64) & 1 != 0
    }

    #[inline(always)]
    fn open(&mut self, object: bool) -> Result<(), Stop> {
        if self.depth >= self.max_depth {
            return Err(Stop::TooDeep(if object { b'{' } else { b'[' }));
        }
        let (bits, bit) = (&mut self.objects[self.depth / 64], self.depth % 64);
        *bits = *bits & !(1 << bit) | (object as u64) << bit;
        self.depth += 1;
        Ok(())
    }

    #[inline(always)]
    fn close(&mut self, in_object: &mut bool) -> Expecting {
        self.depth -= 1;
        *in_object = self.in_object();
        Expecting::CommaOrEnd
    }

    #[inline(always)]
    fn start_scalar(&mut self, byte: u8) -> Result<Expecting, Stop> {
        if matches!(byte, b'-' | b'0'..=b'9') {
            self.number = match byte {
                b'-' => Number::Minus,
                b'0' => Number::Zero,
                _ => Number::Integer,
            };
            return Ok(Expecting::InNumber);
        }
        self.literal = match byte {
            b't' => b"rue",
            b'f' => b"alse",
            b'n' => b"ull",
            _ => return Err(Stop::Expected("a value")),
        };
        Ok(Expecting::InLiteral)
    }

    #[inline(always)]
    fn string(&mut self, cursor: &mut Cursor<'_, '_>) -> Result<(), Stop> {
        loop {
            while self.escape != Escape::None {
                self.escape = self.escape.then(cursor.byte()?)?;
            }
            cursor.at = vector::end_of_plain_text(cursor.bytes, cursor.at);
            match cursor.byte()? {
                b'"' => return Ok(()),
                b'\\' => self.escape = Escape::Started,
                _ => return Err(Stop::Expected("no control character in a string")),
            }
        }
    }

    #[inline(always)]
    fn number(&mut self, cursor: &mut Cursor<'_, '_>) -> Result<(), Stop> {
        use Number::*;
        loop {
            self.number = match (self.number, cursor.byte()?) {
                (Minus, b'0') => Zero,
                (Minus | Integer, b'0'..=b'9') => Integer,
                (Zero | Integer, b'.') => Point,
                (Point | Fraction, b'0'..=b'9') => Fraction,
                (Zero | Integer | Fraction, b'e' | b'E') => E,
                (E, b'+' | b'-') => ExponentSign,
                (E | ExponentSign | Exponent, b'0'..=b'9') => Exponent,
                (Zero | Integer | Fraction | Exponent, _) => {
                    cursor.at -= 1;
                    return Ok(());
                }
                _ => return Err(Stop::Expected("a digit")),
            };
        }
    }

    #[inline(always)]
    fn literal(&mut self, cursor: &mut Cursor<'_, '_>) -> Result<(), Stop> {
        while let [expected, rest @ ..] = self.literal {
            if cursor.byte()? != *expected {
                return Err(Stop::Expected("true, false or null"));
            }
            self.literal = rest;
        }
        Ok(())
    }
}

impl Escape {
    fn then(self, byte: u8) -> Result<Self, Stop> {
        match (self, byte) {
            (Self::Started, b'u') => Ok(Self::HexDigits(4)),
            (Self::Started, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => {
                Ok(Self::None)
            }
            (Self::HexDigits(left), _) if byte.is_ascii_hexdigit() => {
                Ok(if left == 1 { Self::None } else { Self::HexDigits(left - 1) })
            }
            _ => Err(Stop::Expected("a valid escape")),
        }
    }
}

/// A position in one piece of input. Bytes are not copied one by one, but in runs that end at
/// whitespace or at the end of the piece.
struct Cursor<'i, 's> {
    bytes: &'i [u8],
    at: usize,
    copied: usize,
    sink: &'s mut Sink,
}

impl<'i> Cursor<'i, '_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Stop> {
        let Some(&byte) = self.bytes.get(self.at) else { return Err(Stop::NeedsInput) };
        self.at += 1;
        Ok(byte)
    }

    /// The next byte that is not whitespace.
    #[inline(always)]
    fn token(&mut self) -> Result<u8, Stop> {
        let byte = self.byte()?;
        if byte > b' ' {
            return Ok(byte);
        }
        self.at = cut_space(self.bytes, self.copied, self.at - 1, self.sink);
        self.copied = self.at;
        self.byte()
    }

    /// Copies the last run, and returns the unused input.
    #[inline(always)]
    fn finish(self) -> &'i [u8] {
        self.sink.push(&self.bytes[self.copied..self.at]);
        &self.bytes[self.at..]
    }
}

/// Copies the run that ends at `at`, and returns where the whitespace after it ends.
#[cold]
fn cut_space(bytes: &[u8], copied: usize, at: usize, sink: &mut Sink) -> usize {
    sink.push(&bytes[copied..at]);
    at + bytes[at..].iter().take_while(|&&byte| is_space(byte)).count()
}
