//! Finding the end of a container that nobody will read.

use super::vector::{self, Block};

/// Square brackets differ from curly ones in this one bit.
const CURLY: u8 = 0x20;

/// Counts brackets outside strings, and checks nothing else. So it is quick, and needs the same
/// memory at any depth.
#[derive(Clone, Copy, Debug)]
pub(super) struct Nested {
    depth: usize,
    /// A byte counts as a bracket if it is one once it has these bits set.
    fold: u8,
    opener: u8,
    in_string: bool,
    escaped: bool,
}

impl Nested {
    /// Starts just after `opener`, which opened level `depth`.
    pub(super) fn new(depth: usize, opener: u8) -> Self {
        // When a whole container is skipped, it is enough to count brackets of its own kind. That
        // is quicker: `managedFields` has only two square ones.
        let fold = if depth == 1 { 0 } else { CURLY };
        Self { depth, fold, opener: opener | fold, in_string: false, escaped: false }
    }

    /// Returns whether the outermost container has closed.
    pub(super) fn skip(&mut self, input: &mut &[u8]) -> bool {
        let (mut state, mut rest) = (*self, *input);
        while state.depth > 0 && !rest.is_empty() {
            let used = match rest.first_chunk().and_then(|block| state.skip_block(block)) {
                Some(used) => used,
                None => state.skip_bytes(&rest[..rest.len().min(size_of::<Block>())]),
            };
            rest = &rest[used..];
        }
        (*self, *input) = (state, rest);
        self.depth == 0
    }

    /// Skips 64 bytes at once. Returns `None`, and changes nothing, if the block has adjacent
    /// backslashes or one outside a string. Such a block is read byte by byte.
    #[inline(always)]
    fn skip_block(&mut self, block: &Block) -> Option<usize> {
        let backslashes = vector::equal(block, 0, b'\\');
        let escaped = backslashes << 1 | u64::from(self.escaped);
        let quotes = vector::equal(block, 0, b'"') & !escaped;
        let inside = vector::parity(quotes) ^ u64::from(self.in_string).wrapping_neg();
        if backslashes & (escaped | !inside) != 0 {
            return None;
        }
        let openers = vector::equal(block, self.fold, self.opener);
        let mut brackets = (openers | vector::equal(block, self.fold, self.closer())) & !inside;
        while brackets != 0 {
            let at = brackets.trailing_zeros() as usize;
            self.depth = self.depth + 2 * (openers >> at & 1) as usize - 1;
            if self.depth == 0 {
                return Some(at + 1);
            }
            brackets &= brackets - 1;
        }
        self.in_string = inside >> 63 != 0;
        self.escaped = backslashes >> 63 != 0;
        Some(block.len())
    }

    #[inline(always)]
    fn skip_bytes(&mut self, bytes: &[u8]) -> usize {
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = byte == b'\\',
                _ if byte | self.fold == self.opener => self.depth += 1,
                _ if byte | self.fold == self.closer() => {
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

    /// In ASCII, each closing bracket is two after its opening one.
    fn closer(&self) -> u8 {
        self.opener + 2
    }
}
