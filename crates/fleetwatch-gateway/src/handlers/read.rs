//! Get, list and watch, and the steps that they share.

mod ambiguity;
mod change_matcher;
mod coverage;
mod cursor;
mod filter;
mod found;
mod gathered;
mod get;
mod list;
mod part;
mod protocol;
mod report;
mod scan;
mod search;
mod sharded;
mod snapshots;
mod typos;
mod vocabulary;
mod watch;

use std::{sync::Arc, time::Duration};

use fleetwatch::{CacheState, Discovery, Key, ResourceInfo, internal::Field};
use http::HeaderValue;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::{
    coverage::Coverage, filter::Filter, scan::Scanner, vocabulary::Vocabulary, watch::Watches,
};
pub(crate) use self::{part::Parts, scan::Scans, snapshots::Snapshots};
use crate::{
    backend::Backend,
    body::Reply,
    definition::Definition,
    failure::Failure,
    identity::{Identity, UserKey},
    members::PARTIAL,
    render::{Definitions, Encoder},
    request::{Command, ReadOptions, Selection, Verb, View},
    resource::{is_same_form, lacks_data, may_be_custom},
    shards::Shards,
    stats::Counters,
    store::Snapshot,
    version::Version,
};

/// How long a query waits for the definitions of members that have just synced, and how often it looks.
const DEFINITION_WAIT: (Duration, Duration) = (Duration::from_secs(3), Duration::from_millis(20));

/// How many bytes are gathered before they are sent.
const CHUNK: usize = 64 << 10;

/// Room for a chunk and for the object that fills it, so that the buffer seldom has to grow.
const CHUNK_ROOM: usize = CHUNK + CHUNK / 4;

/// How many objects are looked at between two chances for other work.
const STRIDE: usize = 512;

/// The handler of gets, lists and watches.
pub(crate) struct Reads {
    backend: Arc<dyn Backend>,
    snapshots: Arc<Snapshots>,
    scans: Arc<Scans>,
    watches: Arc<Watches>,
    counters: Arc<Counters>,
    /// Set if the objects are in several replicas, and `backend` has only their catalog.
    shards: Option<Arc<Shards>>,
}

/// One request that has been allowed.
struct Read {
    backend: Arc<dyn Backend>,
    counters: Arc<Counters>,
    scanner: Scanner,
    user: UserKey,
    verb: Verb,
    selection: Selection,
    options: ReadOptions,
    /// The resource and the CRD that lead, if another replica has chosen them.
    leading: Option<(ResourceInfo, Option<Arc<Definition>>)>,
}

/// What it takes to answer from one snapshot.
struct Plan {
    filter: Filter,
    coverage: Coverage,
}

impl Reads {
    /// The watches end when `draining` is cancelled.
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        snapshots: Arc<Snapshots>,
        scans: Scans,
        draining: CancellationToken,
        counters: Arc<Counters>,
        shards: Option<Arc<Shards>>,
    ) -> Self {
        Self {
            shards,
            backend,
            snapshots,
            scans: scans.into(),
            watches: Watches::new(draining).into(),
            counters,
        }
    }

    /// Frees what earlier requests have left behind.
    pub(crate) fn sweep(&self) {
        self.snapshots.sweep();
        self.scans.sweep();
        self.watches.sweep();
    }

    /// The object that a get would answer with, and that answer's warnings.
    pub(crate) async fn find(
        &self,
        selection: Selection,
        options: &ReadOptions,
        identity: &Identity,
    ) -> Result<(Key, Vec<HeaderValue>), Failure> {
        let read = self.read(
            Verb::Get,
            selection,
            ReadOptions::to_find(options.target.clone()),
            identity.key(),
        );
        let (member, warnings) = match &self.shards {
            Some(shards) => read.locate_sharded(shards).await?,
            None => read.locate_in(&read.snapshot()?)?,
        };
        let Selection { namespace, name, .. } = &read.selection;
        let key = Key::new(
            &member,
            options.target.resource.resource.clone(),
            name.as_deref().unwrap_or_default(),
        );
        Ok((key.within(namespace.as_deref().unwrap_or_default()), warnings))
    }

    /// The members in which an object has the name that `selection` asks for, as far as that is known.
    pub(crate) async fn members_with_name(
        &self,
        selection: &Selection,
        options: &ReadOptions,
        identity: &Identity,
    ) -> Vec<String> {
        let Selection { namespace, name: Some(name), .. } = selection else { return Vec::new() };
        let read = self.read(
            Verb::Get,
            selection.clone(),
            ReadOptions::to_find(options.target.clone()),
            identity.key(),
        );
        let snapshot = match &self.shards {
            Some(shards) => read.gather(shards, false).await.map(|gathered| gathered.snapshot),
            None => read.snapshot().map(Arc::new),
        };
        snapshot
            .iter()
            .flat_map(|own| own.copies(namespace.as_deref(), name))
            .map(str::to_owned)
            .collect()
    }

    fn read(&self, verb: Verb, selection: Selection, options: ReadOptions, user: UserKey) -> Read {
        let (backend, counters) = (Arc::clone(&self.backend), Arc::clone(&self.counters));
        let scanner = self.scans.scanner(user.clone());
        Read { backend, counters, scanner, user, verb, selection, options, leading: None }
    }

    pub(super) async fn answer(
        &self,
        verb: Verb,
        selection: Selection,
        options: ReadOptions,
        identity: &Identity,
    ) -> Result<Reply, Failure> {
        let mut read = self.read(verb, selection, options, identity.key());
        read.check_command_can_connect()?;
        read.await_definitions().await;
        match &self.shards {
            _ if !read.is_start_of_a_command() => {}
            Some(shards) => read.check_command_can_follow_sharded(shards).await?,
            None => read.check_command_can_follow().await?,
        }
        let is_describing = verb == Verb::List
            && (read.options.command == Command::Other || read.selection.is_for_references());
        let resource = read.options.target.resource.resource.clone();
        let (watches, snapshots) = (Arc::clone(&self.watches), Arc::clone(&self.snapshots));
        let reply = match (verb, read.options.report.take(), self.shards.clone()) {
            (Verb::Watch, _, None) => read.watch(watches, identity).await,
            (Verb::Watch, _, Some(shards)) => read.watch_sharded(shards, &watches, identity).await,
            (Verb::List, Some(report), None) => read.report(report).await,
            (Verb::List, Some(report), Some(shards)) => read.report_sharded(&shards, report).await,
            (Verb::List, None, None) => read.list(snapshots).await,
            (Verb::List, None, Some(shards)) => read.list_sharded(&shards, snapshots).await,
            (Verb::Get | Verb::Other(_), _, None) => read.get(),
            (Verb::Get | Verb::Other(_), _, Some(shards)) => read.get_sharded(&shards).await,
        };
        // `kubectl describe` shows a list of events or pods that fails as an empty one. But it does
        // print warnings.
        reply.map_err(|failure| match is_describing {
            true => failure.repeated_as_warning(&format!("cannot list {resource}")),
            false => failure,
        })
    }
}

impl Read {
    /// The present state of the resource in the selected members.
    fn snapshot(&self) -> Result<Snapshot, Failure> {
        let wanted = self.options.wanted(&self.selection, self.verb == Verb::Get);
        self.backend.snapshot(wanted).ok_or_else(|| {
            let members = &self.selection.members;
            let unresolved =
                || Some(format!("there is no data ({})", self.backend.unresolved(members)?));
            match self.backend.unknown_members(members).or_else(unresolved) {
                Some(cause) => Failure::unavailable(cause),
                None => self.not_cached(),
            }
        })
    }

    /// Clients take a 404 for one object to mean that it is absent. So that is the answer only if
    /// each member is known not to serve the resource.
    fn not_cached(&self) -> Failure {
        let key = &self.options.target.resource;
        let message = format!("the gateway does not cache {} at {}", key.resource, key.version);
        let lacks_it = |own: &Discovery| {
            own.is_complete_for(key.resource.group())
                && own.resources().all(|info| *info.group_resource() != key.resource)
        };
        let is_served_nowhere = || {
            let discoveries = self.backend.discoveries(&self.selection.members);
            discoveries.iter().all(|own| own.as_ref().is_some_and(lacks_it))
        };
        match self.options.target.name.is_none() || is_served_nowhere() {
            true => Failure::not_found(message),
            false => Failure::bad_request(message),
        }
    }

    fn plan(&self, snapshot: &Snapshot) -> Result<Plan, Failure> {
        self.plan_for(snapshot, self.options.shape.has_whole_objects())
    }

    fn plan_for(&self, snapshot: &Snapshot, needs_whole_objects: bool) -> Result<Plan, Failure> {
        let filter = self.filter(snapshot)?;
        let mut coverage =
            Coverage::assess(snapshot, &snapshot.holdings, &filter, needs_whole_objects);
        self.add_fleet_findings(&mut coverage, snapshot);
        Ok(Plan { filter, coverage })
    }

    /// Refuses a request that does not fit the resource.
    fn filter(&self, snapshot: &Snapshot) -> Result<Filter, Failure> {
        self.check_scope(snapshot)?;
        typos::check_name(&self.selection, &snapshot.resource)?;
        Filter::new(
            self.selection.clone(),
            || self.vocabulary(snapshot),
            Arc::clone(&self.counters),
        )
    }

    /// Adds what concerns the fleet or the request, and no one member.
    fn add_fleet_findings(&self, coverage: &mut Coverage, snapshot: &Snapshot) {
        let selection = &self.selection;
        coverage.unknown_members = self.backend.unknown_members(&selection.members);
        coverage.notes = typos::notes(&*self.backend, snapshot, selection);
        coverage.notes.extend(selection.members.is_partial().then(|| PARTIAL.to_owned()));
    }

    fn vocabulary(&self, snapshot: &Snapshot) -> Vocabulary {
        let (backend, definition) =
            (Arc::clone(&self.backend), self.definition(snapshot, &snapshot.resource));
        Vocabulary::new(backend, &self.selection.view, &snapshot.resource, definition)
    }

    /// A member's definition is read just after its first sync, and says what its columns are.
    async fn await_definitions(&self) {
        let (resource, (limit, pause)) = (&self.options.target.resource.resource, DEFINITION_WAIT);
        let has_columns =
            self.options.report.is_some() || self.selection.query.fields().any(Field::is_column);
        let snapshot =
            (has_columns && may_be_custom(resource.group())).then(|| self.snapshot().ok());
        let Some(mut holdings) = snapshot.flatten().map(|own| own.holdings) else { return };
        let deadline = Instant::now() + limit;
        loop {
            holdings.retain(|own| {
                own.caches
                    .iter()
                    .any(|cache| cache.state() == CacheState::Synced || cache.is_restored())
                    && self.backend.awaits_definition(&own.cluster, resource)
            });
            if holdings.is_empty() || Instant::now() >= deadline {
                return;
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Refuses a path with a namespace where the resource has none, and the reverse. A snapshot has
    /// such a resource only if no member is known to define it otherwise.
    fn check_scope(&self, snapshot: &Snapshot) -> Result<(), Failure> {
        let resource = &snapshot.resource;
        if self.options.target.is_namespaced().is_none_or(|is| is == resource.is_namespaced()) {
            return Ok(());
        }
        let mut caches = snapshot.holdings.iter().flat_map(|holding| &holding.caches);
        let unknown = caches.find(|cache| cache.resource().is_none() && lacks_data(cache));
        Err(match unknown.filter(|_| may_be_custom(resource.group())) {
            Some(cache) => Failure::unavailable(format!("there is no data ({cache})")),
            None => Failure::no_route(),
        })
    }

    /// An encoder for objects of `resource`.
    fn encoder(&self, snapshot: &Snapshot, resource: &ResourceInfo) -> Encoder {
        let (backend, own) = (Arc::clone(&self.backend), resource.group_resource().clone());
        let definitions = Definitions {
            leading: self.definition(snapshot, resource),
            of_member: Box::new(move |member| backend.definition(member, &own)),
        };
        // kubectl opens its stream under the name that it was shown, so this keeps it in the member.
        let view = match (&self.selection.view, self.options.command) {
            (View::Fleet, Command::Connects) if resource.is_namespaced() => &View::Qualified,
            (view, _) => view,
        };
        Encoder::new(view, self.options.shape, resource, definitions, Arc::clone(&self.counters))
    }

    /// The CRD of the first member in the snapshot that has one which defines `resource`.
    fn definition(&self, snapshot: &Snapshot, resource: &ResourceInfo) -> Option<Arc<Definition>> {
        if let Some((_, definition)) =
            self.leading.as_ref().filter(|(own, _)| is_same_form(own, resource))
        {
            return definition.clone();
        }
        let holdings = may_be_custom(resource.group()).then_some(&snapshot.holdings)?;
        let caches = holdings.iter().flat_map(|holding| &holding.caches);
        caches
            .filter(|cache| cache.resource().is_some_and(|own| is_same_form(own, resource)))
            .filter_map(|cache| self.backend.definition(cache.cluster(), resource.group_resource()))
            .find(|definition| definition.has_version(resource.version()))
    }

    /// Refuses a version that this gateway has not given out.
    fn check_version(&self, now: Version) -> Result<(), Failure> {
        match self.options.params.version {
            Some(version) if !now.descends_from(version) => Err(Failure::expired(format!(
                "resource version {version} is not from this run of this gateway; list again"
            ))),
            _ => Ok(()),
        }
    }

    fn is_strict(&self) -> bool {
        self.selection.view.is_strict()
    }
}

fn too_old(version: Version) -> Failure {
    Failure::expired(format!(
        "too old resource version: {version}: the changes since are past the size or age limit of \
         the gateway's log"
    ))
}
