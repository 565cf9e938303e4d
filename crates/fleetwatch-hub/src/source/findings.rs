//! What is wrong with an inventory, and whether that may hide members.

use std::fmt::Display;

use fleetwatch::{CacheStatus, Error, Reason, Source};

#[derive(Default, PartialEq)]
pub(super) struct Findings {
    problems: Vec<Error>,
    warnings: Vec<Error>,
}

impl Findings {
    pub(super) fn add(&mut self, error: Error, hides_members: bool) {
        if hides_members { &mut self.problems } else { &mut self.warnings }.push(error);
    }

    pub(super) fn report_to(&self, source: &Source) {
        source.set_warnings(self.warnings.clone());
        source.set_problems(self.problems.clone());
    }
}

/// Whether a cache of entries fails in a way that leaves the members unknown.
///
/// If the hub does not serve the inventory, there are no entries. If it is down, the last known
/// entries still count. But if it answers and refuses the request, its entries may be changing
/// unseen.
pub(super) fn hides_members(entries: &CacheStatus) -> bool {
    entries.error().is_some_and(|error| match error.reason() {
        Reason::NotServed => false,
        Reason::Unauthorized => true,
        _ => is_refusal(error) || !entries.state().has_data(),
    })
}

pub(super) fn unreadable(subject: &impl Display, error: &Error) -> Error {
    Error::new(error.reason(), format!("cannot read {subject} in the hub: {error}"))
}

/// Whether the hub has answered that there will be no data.
pub(super) fn is_refusal(error: &Error) -> bool {
    use Reason::{Forbidden, InvalidInput, NotServed, Rejected, TooLarge};
    matches!(error.reason(), NotServed | Forbidden | Rejected | InvalidInput | TooLarge)
}
