//! Stepping through one object or array, leaving each value to the caller.

use super::{Malformed, Sink, Value, peek};

/// A position between the brackets of one container.
#[derive(Debug)]
pub(crate) struct Members {
    closer: u8,
    state: Position,
    count: usize,
}

#[derive(Debug)]
enum Position {
    Between,
    Key,
    InKey(Value),
    Colon,
    Value,
}

/// What [`Members::next`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// The input ran out.
    NeedsInput,
    /// The input now starts with a member's value, which the caller must read.
    Value,
    /// The closing bracket.
    End,
}

impl Members {
    /// Takes the opening bracket, if the input starts with one.
    pub(crate) fn open(input: &mut &[u8]) -> Option<Self> {
        let closer = match input.first()? {
            b'{' => b'}',
            b'[' => b']',
            _ => return None,
        };
        *input = &input[1..];
        Some(Self { closer, state: Position::Between, count: 0 })
    }

    pub(crate) fn is_object(&self) -> bool {
        self.closer == b'}'
    }

    /// The position of the current member.
    pub(crate) fn index(&self) -> usize {
        self.count.saturating_sub(1)
    }

    /// Moves to the next value. In an object, `key` then holds its key, still quoted.
    pub(crate) fn next(&mut self, input: &mut &[u8], key: &mut Sink) -> Result<Step, Malformed> {
        loop {
            if let Position::InKey(value) = &mut self.state {
                if !value.copy(input, key)? {
                    return Ok(Step::NeedsInput);
                }
                self.state = Position::Colon;
            }
            let Some(byte) = peek(input) else { return Ok(Step::NeedsInput) };
            self.state = match self.state {
                Position::Between if byte == self.closer => {
                    *input = &input[1..];
                    return Ok(Step::End);
                }
                Position::Between => {
                    if self.count > 0 {
                        take(input, b',', "a comma or a closing bracket")?;
                    }
                    if self.is_object() { Position::Key } else { Position::Value }
                }
                Position::Key if byte == b'"' => {
                    key.clear();
                    Position::InKey(Value::default())
                }
                Position::Key | Position::InKey(_) => return Err(Malformed::expected("a key")),
                Position::Colon => {
                    take(input, b':', "a colon")?;
                    Position::Value
                }
                Position::Value => {
                    self.count += 1;
                    self.state = Position::Between;
                    return Ok(Step::Value);
                }
            };
        }
    }
}

fn take(input: &mut &[u8], byte: u8, name: &'static str) -> Result<(), Malformed> {
    *input = input.strip_prefix(&[byte]).ok_or(Malformed::expected(name))?;
    Ok(())
}
