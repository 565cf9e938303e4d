//! From any text to the name of a member.

use xxhash_rust::xxh3::xxh3_64;

const MAX_LENGTH: usize = 63;
const HASH_LENGTH: usize = 8;

/// Makes `wanted` a label value. The result must never change: people select members by it.
pub(super) fn label_value(wanted: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_mark = |c: char| !c.is_ascii_alphanumeric();
    let replaced: String = wanted.chars().map(|c| if is_allowed(c) { c } else { '-' }).collect();
    let name = replaced.trim_matches(is_mark);
    let hash = || format!("{:0HASH_LENGTH$x}", xxh3_64(wanted.as_bytes()) >> 32);
    match name.len() {
        0 => format!("cluster-{}", hash()),
        1..=MAX_LENGTH => name.to_owned(),
        _ => {
            format!("{}-{}", name[..MAX_LENGTH - HASH_LENGTH - 1].trim_end_matches(is_mark), hash())
        }
    }
}
