//! Finding the end of a container that nobody will read.

use super::word::{self, HIGH, ONES};

/// Counts brackets outside strings, and checks nothing else. So it is quick, and needs the same
/// memory at any depth.
#[derive(Clone, Copy, Debug)]
pub(super) struct Nested {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nested {
    /// Starts just after the bracket that opened level `depth`.
    pub(super) fn new(depth: usize) -> Self {
        Self { depth, in_string: false, escaped: false }
    }

    /// Returns whether the outermost container has closed.
    pub(super) fn skip(&mut self, input: &mut &[u8]) -> bool {
        let (mut state, mut rest) = (*self, *input);
        while state.depth > 0 && !rest.is_empty() {
            let used = match rest.first_chunk() {
                Some(word) if state.skip_word(u64::from_le_bytes(*word)) => 8,
                _ => state.skip_bytes(&rest[..rest.len().min(8)]),
            };
            rest = &rest[used..];
        }
        (*self, *input) = (state, rest);
        self.depth == 0
    }

    /// Declines, changing nothing, if the word might hold the end or has adjacent backslashes.
    #[inline(always)]
    fn skip_word(&mut self, bytes: u64) -> bool {
        let backslashes = word::equal(bytes, b'\\');
        let escaped = backslashes << 8 | (self.escaped as u64) << 7;
        let quotes = word::equal(bytes, b'"') & !escaped;
        let inside = word::parity(quotes) ^ (HIGH * self.in_string as u64);
        // Square brackets differ from curly ones in this one bit.
        let folded = bytes | (ONES * 0x20);
        let closed = word::count(word::equal(folded, b'}') & !inside);
        if closed >= self.depth || backslashes & (escaped | !inside) != 0 {
            return false;
        }
        self.depth = self.depth + word::count(word::equal(folded, b'{') & !inside) - closed;
        self.in_string = inside >> 63 != 0;
        self.escaped = backslashes >> 63 != 0;
        true
    }

    #[inline(always)]
    fn skip_bytes(&mut self, bytes: &[u8]) -> usize {
        for (at, byte) in bytes.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = *byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.depth == 0 {
                        return at + 1;
                    }
                }
                _ => {}
            }
        }
        bytes.len()
    }
}
