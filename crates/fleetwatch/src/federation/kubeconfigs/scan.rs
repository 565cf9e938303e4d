//! From all the inputs to one set of members and problems.

use std::collections::{BTreeMap, BTreeSet, HashSet, btree_map::Entry};

use globset::GlobMatcher;

use super::{
    Kubeconfigs,
    file::Progress,
    input::Followed,
    roster::{self, Claim},
};
use crate::{Error, Reason, connect::kubeconfig::sample};

pub(super) struct Scanner {
    inputs: Vec<Followed>,
    globs: Vec<GlobMatcher>,
    progress: Progress,
    last: Option<Findings>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Findings {
    /// In order of their names, which differ.
    pub(super) claims: Vec<Claim>,
    pub(super) problems: Vec<Error>,
}

impl Scanner {
    pub(super) fn new(Kubeconfigs { inputs, globs }: Kubeconfigs) -> Self {
        let inputs = inputs.into_iter().map(Followed::new).collect();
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
        let mut problems: Vec<_> = self.inputs.iter().flat_map(Followed::problems).collect();
        if self.inputs.is_empty() {
            problems.push(Error::invalid_input("no kubeconfig is named"));
        }
        problems.extend(self.idle_globs());
        let claims = self.settle_claims(&mut problems);
        let findings = Some(Findings { claims, problems });
        (findings != self.last).then(|| self.last.clone_from(&findings)).and(findings)
    }

    /// Whether a file has changed and is waiting to be read.
    pub(super) fn is_settling(&self) -> bool {
        self.progress == Progress::Settling
    }

    fn rosters(&self) -> impl Iterator<Item = &roster::Roster> {
        self.inputs.iter().flat_map(Followed::groups).map(|group| &group.roster)
    }

    fn idle_globs(&self) -> impl Iterator<Item = Error> {
        let contexts: BTreeSet<_> = self.rosters().flat_map(|roster| roster.contexts()).collect();
        self.globs.iter().filter_map(move |glob| {
            let is_idle = !contexts.is_empty()
                && !contexts.iter().any(|context| roster::matches(glob, context));
            is_idle.then(|| {
                let (glob, known) = (glob.glob().glob(), sample(contexts.iter().copied()));
                Error::invalid_input(format!("no context matches {glob:?}; there are {known}"))
            })
        })
    }

    /// A member keeps its name against a newcomer. Among newcomers, the first gets it.
    fn settle_claims(&self, problems: &mut Vec<Error>) -> Vec<Claim> {
        let members: HashSet<_> = self
            .last
            .iter()
            .flat_map(|last| &last.claims)
            .map(|claim| (&claim.name, &claim.origin))
            .collect();
        let mut claims: Vec<_> =
            self.rosters().flat_map(|roster| roster.claims(&self.globs)).collect();
        claims.sort_by_cached_key(|claim| !members.contains(&(&claim.name, &claim.origin)));
        let mut winners = BTreeMap::<String, Claim>::new();
        for claim in claims {
            match winners.entry(claim.name.clone()) {
                Entry::Vacant(place) => _ = place.insert(claim),
                // The same file was named twice.
                Entry::Occupied(winner) if winner.get().origin == claim.origin => {}
                Entry::Occupied(winner) => problems.push(clash(winner.get(), &claim)),
            }
        }
        winners.into_values().collect()
    }
}

fn clash(winner: &Claim, loser: &Claim) -> Error {
    let message = format!(
        "{} is left out, because {} already has the member name {:?}; \
        rename one of them, or give its file a name with NAME=FILE",
        loser.origin, winner.origin, winner.name
    );
    Error::new(Reason::Conflict, message)
}
