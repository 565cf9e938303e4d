//! How much of a request the caches can answer, and what to say of the rest.

use fleetwatch::{CacheState, CacheStatus, ResourceInfo};
use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use crate::{
    failure::Failure,
    fields::{NAME, NAMESPACE},
    request::Selection,
    resource::{is_same_form, lacks_data},
    store::{MemberSnapshot, Snapshot},
    warning::warning,
};

/// How many members a message names, and how much it says of each.
const NAMED: usize = 3;
const DETAIL_CHARS: usize = 300;

const STALE: &str = "the answer may be out of date: data is stale";

/// What the selected members lack. Each kind of lack makes one warning, so there are few.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Coverage {
    #[serde(skip_serializing_if = "Finding::is_empty")]
    no_data: Finding,
    /// Those that cache less than the request asks for, such as only some namespaces.
    #[serde(skip_serializing_if = "Finding::is_empty")]
    narrower: Finding,
    #[serde(skip_serializing_if = "Finding::is_empty")]
    stale: Finding,
    /// Those of `stale` whose data was saved, and so may be older than what a client has seen.
    #[serde(skip_serializing_if = "Finding::is_empty")]
    restored: Finding,
    /// Those that have left out objects for being past a limit.
    #[serde(skip_serializing_if = "Finding::is_empty")]
    skipping: Finding,
    #[serde(skip_serializing_if = "Finding::is_empty")]
    metadata_only: Finding,
    /// Those whose caches lack a field that the selector names.
    #[serde(skip_serializing_if = "Finding::is_empty")]
    unselectable: Finding,
    /// Those of `narrower` that cache the resource, but not in the form that is asked for.
    #[serde(skip_serializing_if = "Finding::is_empty")]
    other_form: Finding,
    /// Why there may be selected members of which nothing is known at all.
    #[serde(skip)]
    pub(super) unknown_members: Option<String>,
    /// What else makes the answer look different from what was probably meant.
    #[serde(skip)]
    pub(super) notes: Vec<String>,
    members: usize,
    /// How many members have an answer, even an empty one.
    answering: usize,
    #[serde(skip)]
    resource: String,
}

/// Some members, each with what it lacks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Finding {
    details: Vec<String>,
}

impl Coverage {
    /// `whole` is whether the answer is to carry whole objects.
    pub(super) fn assess(
        snapshot: &Snapshot,
        holdings: &[MemberSnapshot],
        filter: &Filter,
        whole: bool,
    ) -> Self {
        let mut coverage = Self {
            members: holdings.len(),
            resource: snapshot.resource.group_resource().to_string(),
            ..Self::default()
        };
        for holding in holdings {
            coverage.add(snapshot, holding, filter, whole);
        }
        coverage
    }

    /// Takes in what another replica has found of other members.
    pub(super) fn merge(&mut self, mut other: Self) {
        (self.members, self.answering) =
            (self.members + other.members, self.answering + other.answering);
        for (own, theirs) in self.findings().into_iter().zip(other.findings()) {
            own.details.append(&mut theirs.details);
        }
    }

    /// Counts a member of which no replica could tell anything.
    pub(super) fn add_missing(&mut self, member: &str, cause: &str) {
        self.members += 1;
        self.no_data.add(&format!("{}: {cause}", member.escape_debug()));
    }

    fn findings(&mut self) -> [&mut Finding; 8] {
        let Self {
            no_data,
            narrower,
            stale,
            restored,
            skipping,
            metadata_only,
            unselectable,
            other_form,
            ..
        } = self;
        [no_data, narrower, stale, restored, skipping, metadata_only, unselectable, other_form]
    }

    fn add(&mut self, snapshot: &Snapshot, holding: &MemberSnapshot, filter: &Filter, whole: bool) {
        let MemberSnapshot { cluster, caches, .. } = holding;
        let (resource, selection) = (&snapshot.resource, &filter.selection);
        let is_empty = |cache: &CacheStatus| cache.is_not_served() && !cache.state().has_data();
        if !caches.is_empty() && caches.iter().all(is_empty) {
            self.answering += 1;
            return;
        }
        let fits = |c: &&CacheStatus| c.resource().is_none_or(|own| snapshot.takes(own));
        let Some(first) = caches.iter().find(fits) else {
            let other = caches.iter().find_map(CacheStatus::resource);
            let detail = match other {
                Some(own) => format!("{cluster} has them only as {}", describe_form(own, resource)),
                None => format!("{cluster} does not cache them"),
            };
            if other.is_some() {
                self.other_form.add(&detail);
            }
            return self.narrower.add(&detail);
        };

        let concerned = || {
            let overlaps = |cache: &&CacheStatus| selection.overlaps(namespace(cache, resource));
            caches.iter().filter(fits).filter(overlaps)
        };
        let with_data = || concerned().filter(|cache| cache.state().has_data());
        self.answering += usize::from(with_data().next().is_some());
        if let Some(cache) = concerned().find(|cache| lacks_data(cache)) {
            self.no_data.add(&cache.to_string());
        }
        if let Some(cache) = concerned().find(|cache| cache.state() == CacheState::Stale) {
            self.stale.add(&format!("{}: {cache}", describe_age(cache)));
        }
        if let Some(cache) = concerned().find(|cache| cache.is_restored()) {
            self.restored.add(&cache.to_string());
        }
        if let Some(cache) = concerned().find(|cache| cache.skipped() > 0) {
            self.skipping.add(&cache.to_string());
        }
        let covering: Vec<_> = concerned().filter(|c| covers(c, resource, selection)).collect();
        if covering.is_empty() {
            self.narrower.add(&describe_scope(first, caches));
        }

        // Of overlapping caches the most complete is served, so one that covers the request will do.
        let lack = |lacks: &dyn Fn(&CacheStatus) -> bool| {
            concerned().any(lacks) && covering.iter().all(|cache| lacks(cache))
        };
        let is_metadata = |cache: &CacheStatus| cache.watch().projection().is_metadata_only();
        if whole && lack(&is_metadata) {
            self.metadata_only.add(cluster);
        }
        let dropped = |cache: &CacheStatus| filter.dropped_by(cache.watch().projection());
        if let Some(field) =
            concerned().find_map(dropped).filter(|_| lack(&|own| dropped(own).is_some()))
        {
            self.unselectable.add(&format!("{cluster} lacks {field}"));
        }
    }

    /// Whether a list can be given, or a watch that starts with one.
    pub(super) fn check_can_list(&self, is_strict: bool) -> Result<(), Failure> {
        if self.lacks_data() && (is_strict || self.answering == 0) {
            return Err(self.unavailable());
        }
        self.check_can_send_changes(is_strict)
    }

    /// Whether changes can be given. A change never implies that another object is absent, so a member
    /// without data need not block them. Its objects are added when it has them, as in a watch that was open when it joined.
    pub(super) fn check_can_send_changes(&self, is_strict: bool) -> Result<(), Failure> {
        if self.unselectable.is_found() {
            let lack = "the field selector names a field that is not cached";
            return Err(Failure::bad_request(self.describe_gap(lack, &self.unselectable)));
        }
        if is_strict && self.narrower.is_found() {
            return Err(self.too_wide());
        }
        self.check_can_send_objects(is_strict)
    }

    /// Whether the objects that are cached can be given in the shape that is asked for.
    pub(super) fn check_can_send_objects(&self, is_strict: bool) -> Result<(), Failure> {
        if is_strict {
            self.check_not_restored()?;
        }
        if is_strict && self.metadata_only.is_found() {
            let lack = "ask for PartialObjectMetadata: only metadata is cached";
            return Err(Failure::bad_request(self.describe_gap(lack, &self.metadata_only)));
        }
        Ok(())
    }

    /// Whether an object that no cache holds can be called absent.
    pub(super) fn check_can_say_absent(&self, is_strict: bool) -> Result<(), Failure> {
        if self.lacks_data() {
            return Err(self.unavailable());
        }
        self.check_not_restored()?;
        if self.narrower.is_found() && (is_strict || self.answering == 0) {
            return Err(self.too_wide());
        }
        if self.other_form.is_found() {
            let lack = "there is no data at this version and scope";
            return Err(Failure::unavailable(self.describe_gap(lack, &self.other_form)));
        }
        Ok(())
    }

    pub(super) fn warnings(&self) -> Vec<HeaderValue> {
        let findings = [
            ("the answer is incomplete: there is no data", &self.no_data),
            ("the answer may be incomplete: less is cached", &self.narrower),
            (STALE, &self.stale),
            ("the answer may be incomplete: objects were skipped", &self.skipping),
            ("only metadata is cached", &self.metadata_only),
        ];
        let found = findings.into_iter().filter(|(_, finding)| finding.is_found());
        let unknown =
            self.unknown_members.iter().map(|why| format!("the answer may be incomplete: {why}"));
        let texts = unknown.chain(found.map(|(lack, finding)| self.describe_gap(lack, finding)));
        texts.chain(self.notes.iter().cloned()).filter_map(|text| warning(&text)).collect()
    }

    /// A line for each member whose objects may be missing from the answer.
    pub(super) fn gaps(&self) -> Vec<String> {
        let members = [&self.no_data, &self.narrower, &self.skipping].map(|own| &own.details);
        self.unknown_members.iter().chain(members.into_iter().flatten()).cloned().collect()
    }

    /// What else there is to warn of.
    pub(super) fn other_warnings(&self) -> Vec<String> {
        let stale = self.stale.is_found().then(|| self.describe_gap(STALE, &self.stale));
        stale.into_iter().chain(self.notes.iter().cloned()).collect()
    }

    fn check_not_restored(&self) -> Result<(), Failure> {
        match self.restored.is_found() {
            true => Err(Failure::unavailable(
                self.describe_gap("there is only saved data", &self.restored),
            )),
            false => Ok(()),
        }
    }

    fn lacks_data(&self) -> bool {
        self.no_data.is_found() || self.unknown_members.is_some()
    }

    fn unavailable(&self) -> Failure {
        let no_data = || self.describe_gap("there is no data", &self.no_data);
        Failure::unavailable(self.unknown_members.clone().unwrap_or_else(no_data))
    }

    fn too_wide(&self) -> Failure {
        Failure::bad_request(
            self.describe_gap("the request is wider than the cache", &self.narrower),
        )
    }

    fn describe_gap(&self, lack: &str, Finding { details }: &Finding) -> String {
        let (count, details) = (details.len(), &details[..details.len().min(NAMED)]);
        let Self { resource, members, .. } = self;
        let more = match count - details.len() {
            0 => String::new(),
            more => format!("; and {more} more"),
        };
        format!(
            "{lack} for {resource} in {count} of {members} members ({}{more})",
            details.join("; ")
        )
    }
}

impl Finding {
    fn add(&mut self, detail: &str) {
        self.details.push(detail.chars().take(DETAIL_CHARS).collect());
    }

    fn is_empty(&self) -> bool {
        self.details.is_empty()
    }

    fn is_found(&self) -> bool {
        !self.is_empty()
    }
}

/// A placeholder has the watch's namespace even if the resource turns out to have none.
fn namespace<'a>(cache: &'a CacheStatus, resource: &ResourceInfo) -> Option<&'a str> {
    cache.namespace().filter(|_| resource.is_namespaced())
}

/// Whether the cache holds every object that `filter` could select, with the fields that it reads.
pub(super) fn can_answer_alone(
    cache: &CacheStatus,
    resource: &ResourceInfo,
    filter: &Filter,
) -> bool {
    cache.resource().is_some_and(|own| is_same_form(own, resource))
        && covers(cache, resource, &filter.selection)
        && filter.dropped_by(cache.watch().projection()).is_none()
}

/// Whether every object that the request can select is in the cache's scope.
fn covers(cache: &CacheStatus, resource: &ResourceInfo, selection: &Selection) -> bool {
    let scope = cache.watch().scope();
    let mut fields = scope.fields().clone();
    let mut admits = |field: &str, value: &Option<String>| {
        value.as_deref().is_none_or(|value| fields.split_off(field).matches(|_| value))
    };
    namespace(cache, resource).is_none_or(|own| selection.namespace.as_deref() == Some(own))
        && admits(NAME, &selection.name)
        && admits(NAMESPACE, &selection.namespace)
        // The request's own requirements on the name would be about `NAME@CLUSTER`.
        && (!selection.view.qualifies_names(resource.is_namespaced()) || fields.fields().all(|field| field != NAME))
        && (fields.is_empty() || selection.plain().implies(&fields))
        && selection.labels.implies(scope.labels())
}

/// A cache turns stale when the loss of contact is noticed, so its data is a little older still.
fn describe_age(cache: &CacheStatus) -> String {
    let age = cache.since().elapsed().unwrap_or_default().as_secs();
    let since = Timestamp::try_from(cache.since()).unwrap_or_default();
    let age = SignedDuration::from_secs(age.cast_signed());
    match cache.is_restored() {
        true => format!("saved {age:#} ago, at {since:.0}"),
        false => format!("at least {age:#} old, from {since:.0}"),
    }
}

fn describe_scope(first: &CacheStatus, all: &[CacheStatus]) -> String {
    let others = all.iter().filter_map(CacheStatus::namespace);
    let watch = first.watch().clone().namespaces(others.filter(|_| first.namespace().is_some()));
    format!("{} caches only {watch}", first.cluster())
}

fn describe_form(own: &ResourceInfo, wanted: &ResourceInfo) -> String {
    let scope = match (own.is_namespaced(), wanted.is_namespaced()) {
        (true, false) => "namespaced ",
        (false, true) => "cluster-scoped ",
        _ => "",
    };
    format!("{scope}{} {}", own.api_version(), own.kind())
}
