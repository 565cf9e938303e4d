//! The gateway's own `resourceVersion`.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

const TAG_BITS: u32 = 20;
const TAG: u64 = (1 << TAG_BITS) - 1;

/// A count of changes, above a tag that one gateway draws at random and keeps.
///
/// The count starts at the time in milliseconds. So another run or replica gives out the same number
/// only if its count is in the same range and it has drawn the same one of a million tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Version(u64);

impl Version {
    pub(crate) fn first() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // Half of the numbers below 2^63 are left for changes, whatever the clock says.
        let count = 1 + now.as_millis() as u64 % (1 << (62 - TAG_BITS));
        Self(count << TAG_BITS | RandomState::new().hash_one(now) & TAG)
    }

    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1 << TAG_BITS;
        *self
    }

    /// Whether the gateway that is now at this version can have given out `other`.
    pub(crate) fn descends_from(self, other: Self) -> bool {
        other <= self && other.0 & TAG == self.0 & TAG
    }
}

impl From<u64> for Version {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
