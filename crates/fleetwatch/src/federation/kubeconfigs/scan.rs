//! From all the inputs to one set of members and problems.

use std::collections::{BTreeMap, BTreeSet, HashSet, btree_map::Entry};

use globset::GlobMatcher;

use super::{
    Kubeconfigs,
    context_set::{self, Candidate},
    file::Progress,
    input::WatchedInput,
};
use crate::{Error, Reason, connect::kubeconfig::sample};

pub(super) struct Scanner {
    inputs: Vec<WatchedInput>,
    globs: Vec<GlobMatcher>,
    progress: Progress,
    last: Option<Findings>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Findings {
    /// Sorted by name. No two have the same name.
    pub(super) candidates: Vec<Candidate>,
    pub(super) problems: Vec<Error>,
}

impl Scanner {
    pub(super) fn new(Kubeconfigs { inputs, globs }: Kubeconfigs) -> Self {
        let inputs = inputs.into_iter().map(WatchedInput::new).collect();
        Self { inputs, globs, progress: Progress::Unchanged, last: None }
    }

    /// Looks at every file, and returns the findings unless they are the last ones. This blocks.
    pub(super) fn scan(&mut self) -> Option<Findings> {
        let is_first = self.last.is_none();
        self.progress =
            self.inputs.iter_mut().map(|input| input.look(is_first)).max().unwrap_or_default();
        if !is_first && self.progress != Progress::Read {
            return None;
        }
        let mut problems: Vec<_> = self.inputs.iter().flat_map(WatchedInput::problems).collect();
        if self.inputs.is_empty() {
            problems.push(Error::invalid_input("no kubeconfig is named"));
        }
        problems.extend(self.unmatched_globs());
        let candidates = self.resolve_clashes(&mut problems);
        let findings = Some(Findings { candidates, problems });
        (findings != self.last).then(|| self.last.clone_from(&findings)).and(findings)
    }

    /// Whether a file has changed and is waiting to be read.
    pub(super) fn is_settling(&self) -> bool {
        self.progress == Progress::Settling
    }

    fn context_sets(&self) -> impl Iterator<Item = &context_set::ContextSet> {
        self.inputs.iter().flat_map(WatchedInput::groups).map(|group| &group.context_set)
    }

    fn unmatched_globs(&self) -> impl Iterator<Item = Error> {
        let contexts: BTreeSet<_> =
            self.context_sets().flat_map(|context_set| context_set.contexts()).collect();
        self.globs.iter().filter_map(move |glob| {
            let is_unmatched = !contexts.is_empty()
                && !contexts.iter().any(|context| context_set::matches(glob, context));
            is_unmatched.then(|| {
                let (glob, known) = (glob.glob().glob(), sample(contexts.iter().copied()));
                Error::invalid_input(format!("no context matches {glob:?}; there are {known}"))
            })
        })
    }

    /// Picks one candidate for each name. An existing member keeps its name, and among new
    /// candidates the first gets it.
    fn resolve_clashes(&self, problems: &mut Vec<Error>) -> Vec<Candidate> {
        let members: HashSet<_> = self
            .last
            .iter()
            .flat_map(|last| &last.candidates)
            .map(|candidate| (&candidate.name, &candidate.origin))
            .collect();
        let mut candidates: Vec<_> = self
            .context_sets()
            .flat_map(|context_set| context_set.candidates(&self.globs))
            .collect();
        candidates.sort_by_cached_key(|candidate| {
            !members.contains(&(&candidate.name, &candidate.origin))
        });
        let mut winners = BTreeMap::<String, Candidate>::new();
        for candidate in candidates {
            match winners.entry(candidate.name.clone()) {
                Entry::Vacant(place) => _ = place.insert(candidate),
                // The same file was named twice.
                Entry::Occupied(winner) if winner.get().origin == candidate.origin => {}
                Entry::Occupied(winner) => problems.push(clash(winner.get(), &candidate)),
            }
        }
        winners.into_values().collect()
    }
}

fn clash(winner: &Candidate, loser: &Candidate) -> Error {
    let message = format!(
        "{} is left out, because {} already has the member name {:?}; \
        rename one of them, or give its file a name with NAME=FILE",
        loser.origin, winner.origin, winner.name
    );
    Error::new(Reason::Conflict, message)
}
