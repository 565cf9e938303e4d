//! The parts of an object that someone reads.

use super::{Projection, json};

/// Anything deeper is read whole, which bounds the recursion.
const MAX_DEPTH: usize = 32;

/// A tree of keys. It passes through arrays, and so applies to each of their elements.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outline {
    is_whole: bool,
    depth: usize,
    members: Vec<(String, Outline)>,
}

impl Outline {
    /// Adds a key, and returns what is read under it.
    pub(crate) fn member(&mut self, key: &str) -> &mut Self {
        self.is_whole |= self.depth == MAX_DEPTH;
        if self.depth == MAX_DEPTH {
            return self;
        }
        let at = self.members.iter().position(|(own, _)| own == key).unwrap_or_else(|| {
            self.members.push((key.to_owned(), Self { depth: self.depth + 1, ..Self::default() }));
            self.members.len() - 1
        });
        &mut self.members[at].1
    }

    pub(crate) fn read_whole(&mut self) {
        self.is_whole = true;
    }

    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub(super) fn members(&self) -> &[(String, Outline)] {
        &self.members
    }

    /// Whether it reads the `kind` or the `apiVersion`, which a packed body does not hold.
    pub(super) fn reads_type(&self) -> bool {
        self.is_whole || self.members.iter().any(|(key, _)| is_type(key))
    }

    /// Whether `projection` drops any of it. `managedFields` counts only if it is named.
    pub(crate) fn is_cut_by(&self, projection: &Projection) -> bool {
        let is_metadata = |key: &str| key == "metadata" || is_type(key);
        let reads_more = || self.is_whole || !self.members.iter().all(|(key, _)| is_metadata(key));
        let managed = self.get("metadata").and_then(|metadata| metadata.get("managedFields"));
        (managed.is_some() && !projection.keeps_managed_fields())
            || (projection.is_metadata_only() && reads_more())
            || projection.dropped_fields().any(|pointer| self.reaches(pointer))
    }

    fn reaches(&self, pointer: &str) -> bool {
        let mut outline = self;
        for segment in json::segments(pointer).into_iter().flatten() {
            match outline.get(&segment) {
                _ if outline.is_whole => break,
                Some(inner) => outline = inner,
                None if outline.depth > 0 && segment.parse::<usize>().is_ok() => {}
                None => return false,
            }
        }
        true
    }

    fn get(&self, key: &str) -> Option<&Self> {
        self.members.iter().find(|(own, _)| own == key).map(|(_, inner)| inner)
    }
}

fn is_type(key: &str) -> bool {
    matches!(key, "kind" | "apiVersion")
}
