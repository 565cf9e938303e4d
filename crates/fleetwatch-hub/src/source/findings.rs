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
/// A hub that does not serve an inventory has no entries of it. One that is down has those that it
/// last had. One that answers but refuses us goes on changing unseen.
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
