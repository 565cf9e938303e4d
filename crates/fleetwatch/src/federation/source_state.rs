//! What each source has said of itself, and what follows for the list of members.

use crate::{Error, Reason, informer::Membership};

pub(super) struct SourceState {
    pub(super) name: String,
    pub(super) loaded: bool,
    /// What it could not read.
    pub(super) problems: Vec<Error>,
    /// What is wrong, but hides no member.
    pub(super) warnings: Vec<Error>,
}

impl SourceState {
    pub(super) fn new(name: &str, loaded: bool) -> Self {
        Self { name: name.to_owned(), loaded, problems: Vec::new(), warnings: Vec::new() }
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = &Error> {
        self.problems.iter().chain(&self.warnings)
    }

    /// Why the source may have more members than it has reported.
    fn shortfall(&self) -> Option<Error> {
        let problem = self.problems.iter().find(|problem| problem.reason() != Reason::Conflict);
        let loading = || Error::new(Reason::Loading, format!("{} is still loading", self.name));
        let cause = problem.cloned().or_else(|| (!self.loaded).then(loading))?;
        Some(cause.during("the list of members may be incomplete"))
    }
}

pub(super) fn membership(sources: &[SourceState]) -> Membership {
    let loading = sources.iter().filter(|source| !source.loaded).find_map(SourceState::shortfall);
    let incomplete = || sources.iter().find_map(SourceState::shortfall).map(Membership::Incomplete);
    loading.map(Membership::Loading).or_else(incomplete).unwrap_or_default()
}
