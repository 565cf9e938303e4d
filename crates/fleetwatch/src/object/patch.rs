//! One body as its differences from another.
//!
//! Replicas of a workload differ in a few dozen short values: names, addresses, times and
//! identifiers. Finding those takes a tenth of the time that compressing takes.
//!
//! A patch is a series of edits. Whatever follows the last edit is kept. An edit has:
//! 1. how many bytes of the base to keep;
//! 2. the length of the new text, then two bits for its [alphabet](ALPHABETS) or other form, and
//!    one that is set if there is a third part;
//! 3. how far to move in the base, in zigzag form, where that is not the length of the new text;
//! 4. the new text, or where it starts in the object's UID, which is stored beside the patch anyway.

use memchr::{memchr, memmem};

use super::varint;

/// Text that keeps to one of these takes four bits a character: digests, then times and addresses.
const ALPHABETS: [&[u8; 16]; 2] = [b"0123456789abcdef", b"0123456789-:.TZ,"];
const PLAIN: usize = ALPHABETS.len();
const FROM_UID: usize = PLAIN + 1;

/// Shorter text is not looked for in the UID.
const LEAST_OF_UID: usize = 16;

/// Each byte's place in each alphabet, or [`ABSENT`].
const PLACES: [[u8; 256]; 2] = [places(ALPHABETS[0]), places(ALPHABETS[1])];
const ABSENT: u8 = 0xff;

/// After a changed value, this many equal bytes show that the two bodies are in step again.
const IN_STEP: usize = 8;

/// Where the bodies are out of step, this many bytes of the target are searched for in the base:
/// first ahead of the position, and then behind it.
const NEEDLE: usize = 20;

/// Bounds the time that is lost on bodies that are not alike.
const MAX_SEARCHES: usize = 48;

/// Appends the patch that makes `target` of `base`, unless it would be longer than `limit`.
pub(super) fn diff(
    base: &[u8],
    target: &[u8],
    uid: &[u8],
    limit: usize,
    out: &mut Vec<u8>,
) -> bool {
    let start = out.len();
    let mut aligner = Aligner { base, target, searches: 0 };
    let (mut from, mut at) = (0, 0);
    while out.len() - start <= limit {
        let kept = common_prefix(&base[from..], &target[at..]);
        (from, at) = (from + kept, at + kept);
        if (from, at) == (base.len(), target.len()) {
            return true;
        }
        // At four bits a character, no more than this fits.
        let Some((to, end)) = aligner.next(from, at, at.saturating_add(limit.saturating_mul(2)))
        else {
            break;
        };
        put_edit(kept, &target[at..end], to.wrapping_sub(from).cast_signed(), uid, out);
        (from, at) = (to, end);
    }
    out.truncate(start);
    false
}

/// One step of a patch: the base is kept up to `start`, new text follows, and the base goes on at
/// `resume`. That is before `start` where a part of the base is used again.
pub(super) struct Edit<'a> {
    pub(super) start: usize,
    pub(super) resume: usize,
    len: usize,
    alphabet: Option<&'static [u8; 16]>,
    text: &'a [u8],
}

/// The edits of a patch that [`diff`] made with `uid`.
pub(super) fn edits<'a>(mut patch: &'a [u8], uid: &'a [u8]) -> impl Iterator<Item = Edit<'a>> {
    let mut resume = 0;
    std::iter::from_fn(move || {
        let (kept, head) = varint::take(&mut patch).zip(varint::take(&mut patch))?;
        let (start, len, form) = (resume + kept, head >> 3, head >> 1 & 3);
        let moved = (head & 1 == 1).then(|| varint::take(&mut patch)).flatten();
        let moved = moved.map_or(len, |zigzag| (zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        resume = start.wrapping_add(moved);

        let (alphabet, text) = (ALPHABETS.get(form).copied(), patch);
        let text = match form {
            FROM_UID => &uid[varint::take(&mut patch).unwrap_or_default()..][..len],
            _ => {
                let size = if alphabet.is_some() { len.div_ceil(2) } else { len };
                patch = &patch[size..];
                &text[..size]
            }
        };
        Some(Edit { start, resume, len, alphabet, text })
    })
}

impl Edit<'_> {
    /// Appends the new text.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let Some(alphabet) = self.alphabet else { return out.extend_from_slice(self.text) };
        let place = |index: usize| self.text[index / 2] >> (index % 2 * 4) & 15;
        out.extend((0..self.len).map(|index| alphabet[usize::from(place(index))]));
    }

    /// Whether every string and container of `base` still begins and ends where it did.
    pub(super) fn keeps_structure(&self, base: &[u8]) -> bool {
        // This has no branch, so that the compiler can vectorise it. The second test is for
        // `[\]{}`. It also matches `|`, which only means that such an object is unpacked.
        let is_structure = |byte: u8| (byte == b'"') | ((byte | 0x20).wrapping_sub(b'{') < 3);
        let is_flat = |text: &[u8]| !text.iter().fold(false, |is, byte| is | is_structure(*byte));
        base.get(self.start..self.resume).is_some_and(is_flat)
            && base[..self.start].last() != Some(&b'\\')
            && (self.alphabet.is_some() || is_flat(self.text))
    }
}

/// Appends the target of a patch that [`diff`] made from `base` and `uid`.
pub(super) fn apply(base: &[u8], patch: &[u8], uid: &[u8], out: &mut Vec<u8>) {
    let mut from = 0;
    for edit in edits(patch, uid) {
        out.extend_from_slice(&base[from..edit.start]);
        edit.write(out);
        from = edit.resume;
    }
    out.extend_from_slice(&base[from..]);
}

struct Aligner<'a> {
    base: &'a [u8],
    target: &'a [u8],
    searches: usize,
}

impl Aligner<'_> {
    /// Given where the base and the target start to differ, finds where they agree again.
    fn next(&mut self, from: usize, at: usize, furthest: usize) -> Option<(usize, usize)> {
        let (mut to, mut end) = match self.after_value(from, at) {
            Some(found) => found,
            None => self.search(from, at, furthest)?,
        };
        while end > at && to > 0 && self.base[to - 1] == self.target[end - 1] {
            (to, end) = (to - 1, end - 1);
        }
        Some((to, end))
    }

    /// Most often one value differs, and both go on alike from the next quote.
    fn after_value(&self, from: usize, at: usize) -> Option<(usize, usize)> {
        let to = from + memchr(b'"', &self.base[from..])?;
        let end = at + memchr(b'"', &self.target[at..])?;
        let [base, target] =
            [&self.base[to..], &self.target[end..]].map(<[u8]>::first_chunk::<IN_STEP>);
        (base? == target?).then_some((to, end))
    }

    fn search(&mut self, from: usize, at: usize, furthest: usize) -> Option<(usize, usize)> {
        let Self { base, target, .. } = *self;
        let windows = [from..base.len(), 0..base.len().min(from + NEEDLE)];
        let mut end = at;
        loop {
            end += memchr(b'"', &target[end..]).unwrap_or(target.len() - end);
            let Some(needle) = target.get(end..end + NEEDLE) else {
                return Some((base.len(), target.len()));
            };
            if end > furthest || self.searches == MAX_SEARCHES {
                return None;
            }
            self.searches += 1;
            let finder = memmem::Finder::new(needle);
            for window in windows.clone() {
                if let Some(found) = finder.find(&base[window.clone()]) {
                    return Some((window.start + found, end));
                }
            }
            end += NEEDLE;
        }
    }
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let mut len = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        match u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b) {
            0 => len += size_of::<u128>(),
            difference => return len + difference.trailing_zeros() as usize / 8,
        }
    }
    len + a[len..].iter().zip(&b[len..]).take_while(|(a, b)| a == b).count()
}

fn put_edit(kept: usize, text: &[u8], moved: isize, uid: &[u8], out: &mut Vec<u8>) {
    let has = |places: &[u8; 256]| text.iter().all(|&byte| places[usize::from(byte)] != ABSENT);
    let in_uid = (text.len() >= LEAST_OF_UID).then(|| memmem::find(uid, text)).flatten();
    let form = match in_uid {
        Some(_) => FROM_UID,
        None => PLACES.iter().position(has).unwrap_or(PLAIN),
    };
    let is_moved = moved.cast_unsigned() != text.len();
    varint::put(kept, out);
    varint::put(text.len() << 3 | form << 1 | usize::from(is_moved), out);
    if is_moved {
        varint::put((moved << 1 ^ moved >> (isize::BITS - 1)).cast_unsigned(), out);
    }
    if let Some(start) = in_uid {
        return varint::put(start, out);
    }
    let Some(places) = PLACES.get(form) else { return out.extend_from_slice(text) };
    let place = |byte: Option<&u8>| byte.map_or(0, |&byte| places[usize::from(byte)]);
    out.extend(text.chunks(2).map(|pair| place(pair.first()) | place(pair.get(1)) << 4));
}

const fn places(alphabet: &[u8; 16]) -> [u8; 256] {
    let (mut places, mut place) = ([ABSENT; 256], 0);
    while place < alphabet.len() {
        places[alphabet[place] as usize] = place as u8;
        place += 1;
    }
    places
}

#[cfg(test)]
mod tests;
