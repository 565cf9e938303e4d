//! Searching eight bytes at a time.
//!
//! Most strings in a Kubernetes object are shorter than the distance at which a call to `memchr`
//! starts to pay. A *mask* has the high bit set in each byte that matched.

pub(super) const ONES: u64 = u64::MAX / 0xff;
pub(super) const HIGH: u64 = ONES * 0x80;

/// Marks the bytes of `word` that equal `byte`.
#[inline(always)]
pub(super) fn equal(word: u64, byte: u8) -> u64 {
    let difference = word ^ (ONES * byte as u64);
    !(((difference & !HIGH) + !HIGH) | difference) & HIGH
}

/// How many bytes a mask marks.
#[inline(always)]
pub(super) fn count(mask: u64) -> usize {
    ((mask >> 7).wrapping_mul(ONES) >> 56) as usize
}

/// Marks the bytes up to and including which `mask` has an odd number of marks.
#[inline(always)]
pub(super) fn parity(mask: u64) -> u64 {
    ((mask >> 7).wrapping_mul(ONES) << 7) & HIGH
}

/// The position of the first quote, backslash or control character from `at` on, or else the end.
#[inline(always)]
pub(super) fn end_of_plain_text(bytes: &[u8], mut at: usize) -> usize {
    while let Some(word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        // Flipping one bit moves the quote next to the control characters, so one subtraction finds
        // both. Its borrows can mark bytes wrongly, but only after the first true mark.
        let low = (word ^ (ONES * 0x02)).wrapping_sub(ONES * 0x21);
        let backslash = (word ^ (ONES * b'\\' as u64)).wrapping_sub(ONES);
        let mask = (low | backslash) & !word & HIGH;
        if mask != 0 {
            return at + mask.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|&&byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}
