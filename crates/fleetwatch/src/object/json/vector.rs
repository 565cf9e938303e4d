//! Searching many bytes at a time. A *mask* has a bit for each byte, the first byte's lowest.
//!
//! Most strings in a Kubernetes object are shorter than the distance at which a call to `memchr`
//! starts to pay.

use wide::u8x16;

/// As many bytes as a mask has bits.
pub(super) type Block = [u8; 64];

/// The mask of the bytes that are `byte` once they have the bits of `fold` set.
#[inline(always)]
pub(super) fn equal(block: &Block, fold: u8, byte: u8) -> u64 {
    let (fold, byte, mut mask) = (u8x16::splat(fold), u8x16::splat(byte), 0);
    for (index, lanes) in block.as_chunks().0.iter().enumerate() {
        mask |= u64::from((u8x16::from_array(*lanes) | fold).simd_eq(byte).to_bitmask())
            << (16 * index);
    }
    mask
}

/// Sets each bit for which `mask` has an odd number of bits set at or below it. For a mask of
/// quotes, that marks the insides of strings.
#[inline(always)]
pub(super) fn parity(mask: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(mask, |mask, shift| mask ^ mask << shift)
}

/// The position of the first quote, backslash or control character from `at` on, or else the end.
#[inline(always)]
pub(super) fn end_of_plain_text(bytes: &[u8], mut at: usize) -> usize {
    while let Some(lanes) = bytes[at..].first_chunk() {
        let lanes = u8x16::from_array(*lanes);
        // Flipping one bit moves the quote next to the control characters.
        let flipped = lanes ^ const { u8x16::from_array([0x02; 16]) };
        let low = flipped.min(const { u8x16::from_array([0x20; 16]) }).simd_eq(flipped);
        let mask = (low | lanes.simd_eq(const { u8x16::from_array([b'\\'; 16]) })).to_bitmask();
        if mask != 0 {
            return at + mask.trailing_zeros() as usize;
        }
        at += 16;
    }
    at + bytes[at..].iter().take_while(|&&byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}
