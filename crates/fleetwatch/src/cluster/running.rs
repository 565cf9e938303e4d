//! A member while its manager runs. Every change to the member goes through here.

mod tasks;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use http::{Request, Response, header};
use kube::client::Body;
use parking_lot::Mutex;

use super::{
    Discovery, Health, Member, WatchRequest,
    cache_pool::CachePool,
    definitions::Revisions,
    rounds::DiscoveryRounds,
    state::{MemberState, Released, Transaction},
    transport::{self, Epoch, MemberTransport},
};
use crate::{
    Error,
    connect::{ResponseBody, Settings},
    context::Work,
    event::Spec,
    informer::{CacheSet, Host},
    state_dir::FileName,
};

/// What a manager's handles and its tasks share.
pub(crate) struct RunningMember {
    pub(super) name: Arc<str>,
    pub(crate) host: Arc<Host>,
    pub(super) transport: Arc<MemberTransport>,
    pub(super) rounds: Arc<DiscoveryRounds>,
    pub(super) definitions: Mutex<Revisions>,
    /// Holds every cache that some watch shows.
    pub(super) all: Arc<CacheSet>,
    pub(super) state: Mutex<MemberState>,
    /// How many streams of [`discovery_changes`](super::InformerManager::discovery_changes) are
    /// open.
    pub(super) discovery_watchers: AtomicUsize,
    /// A hash of what the member's file holds, so that an unchanged file is not written again.
    pub(super) saved_digest: AtomicU64,
    health: Mutex<Health>,
}

impl RunningMember {
    pub(crate) fn new(member: Member, host: Arc<Host>, settings: &Settings) -> Arc<Self> {
        let settings = settings.owned_by(&host.tasks);
        let transport = Arc::new(MemberTransport::new(&member.connection, &settings));
        let rounds = Arc::<DiscoveryRounds>::default();
        let caches = CachePool::new(&host, &transport, &rounds);
        Arc::new(Self {
            name: Arc::clone(&member.name),
            transport,
            rounds,
            definitions: Mutex::default(),
            all: CacheSet::new(&host),
            state: Mutex::new(MemberState::new(member, caches)),
            discovery_watchers: AtomicUsize::new(0),
            saved_digest: AtomicU64::new(0),
            health: Mutex::new(Health::unknown()),
            host,
        })
    }

    /// Adds and removes watches, and takes in a new description of the member, in one step. With
    /// `replay`, subscribers hear again of the objects in each cache that is affected but stays.
    pub(crate) fn update_watches<'a>(
        self: &Arc<Self>,
        member: Option<Member>,
        added: impl Iterator<Item = &'a WatchRequest>,
        removed: impl Iterator<Item = &'a WatchRequest>,
        replay: bool,
    ) {
        let mut state = self.state.lock();
        if self.host.tasks.is_cancelled() {
            return;
        }
        let (mut confinement_changed, mut rights_changed) = (false, false);
        if let Some(member) = member {
            confinement_changed = member.namespaces != state.member.namespaces;
            rights_changed = member.connection != state.member.connection
                || member.fallback_namespace != state.member.fallback_namespace;
            if member.connection != state.member.connection && self.is_active() {
                self.health.lock().outdate();
            }
            self.transport.swap(&member.connection);
            state.member = member;
        }
        if rights_changed {
            state.denied.clear();
            self.rounds.ask();
        }
        self.apply(&mut state, |transaction| {
            (transaction.at_once, transaction.replay) = (confinement_changed, replay);
            added.for_each(|request| transaction.add(request));
            removed.for_each(|request| transaction.remove(request));
            if confinement_changed || rights_changed {
                transaction.rebind_all();
            }
        });
    }

    /// Drops the caches and the connection because another replica has the member, or starts them
    /// again. Meanwhile each watch has a placeholder that says so.
    pub(crate) fn set_suspended(self: &Arc<Self>, is_suspended: bool) {
        let mut state = self.state.lock();
        if self.host.tasks.is_cancelled() || self.transport.is_suspended() == is_suspended {
            return;
        }
        self.transport.set_suspended(is_suspended);
        let mut health = self.health.lock();
        *health = match is_suspended {
            true => health.after(&Err(transport::not_owned())),
            false => health.untried(),
        };
        drop(health);
        self.apply(&mut state, |transaction| {
            transaction.forget_cluster();
            transaction.rebind_all();
        });
    }

    /// Ends everything, for good. Subscribers hear that every object is unwatched.
    pub(crate) fn shut_down(self: &Arc<Self>) {
        let mut state = self.state.lock();
        self.host.tasks.cancel();
        self.transport.stop();
        self.apply(&mut state, |transaction| {
            transaction.forget_cluster();
            transaction.drop_watches();
        });
        let mut health = self.health.lock();
        *health = health.after(&Err(transport::stopped()));
        drop((health, state));
        self.host.close_cache_sets();
    }

    /// Sends a request for one of the member's clients. A write is refused, or cancelled, unless
    /// this replica owns the member.
    pub(super) async fn send_for_client(
        &self,
        epoch: Epoch,
        request: Request<Body>,
    ) -> Result<Response<ResponseBody>, Error> {
        let is_write =
            !request.method().is_safe() && !request.headers().contains_key(header::UPGRADE);
        let sending = self.transport.send_guarded(epoch, request);
        match is_write {
            true => self
                .host
                .context
                .fence
                .guard(&self.name, Work::Write, sending)
                .await
                .unwrap_or_else(|| Err(transport::not_owned())),
            false => sending.await,
        }
    }

    pub(super) fn health(&self) -> Health {
        self.health.lock().clone()
    }

    pub(super) fn record_health(&self, probe: &Result<Option<Arc<str>>, Error>) {
        let mut health = self.health.lock();
        let (cluster, now) = (&*self.name, health.after(probe));
        if now == *health || !self.is_active() {
            return;
        }
        let role = self.host.context.options.role;
        match (health.error(), now.error()) {
            (before, Some(error)) if before.map(Error::reason) != Some(error.reason()) => {
                tracing::warn!(cluster, reason = %error.reason(), %error, "{role} is not ready");
            }
            (Some(_), None) => {
                tracing::info!(cluster, "{role} is ready again");
                // The server may have been upgraded while it was down, so discovery is read again.
                self.rounds.ask();
            }
            _ => {}
        }
        *health = now;
        self.host.signal.raise();
    }

    /// Tells this cluster from any other that has had the member's name. It is the UID of
    /// `kube-system`, or a hash of the server's address if that UID is not known.
    pub(super) fn identity(&self, state: &MemberState) -> String {
        let address = state.member.connection.server().unwrap_or_default();
        let by_address = || format!("address-{:016x}", FileName::id(address.as_bytes()));
        self.health.lock().cluster_id().map_or_else(by_address, str::to_owned)
    }

    /// Takes in what was known of the member before a restart.
    pub(super) fn restore(
        self: &Arc<Self>,
        cluster_id: Option<Arc<str>>,
        discovery: Discovery,
        notes: BTreeMap<String, String>,
    ) {
        self.health.lock().expect(cluster_id);
        self.apply_if_active(|transaction| transaction.restore(discovery, notes));
    }

    /// Forgets every object and starts the watches again, because another cluster now answers under
    /// the member's name.
    pub(super) fn begin_epoch(self: &Arc<Self>) {
        tracing::warn!(cluster = &*self.name, "another cluster answers under this name");
        self.apply_if_active(|transaction| {
            self.transport.next_epoch();
            *self.health.lock() = Health::unknown();
            self.definitions.lock().record(None);
            transaction.forget_cluster();
            transaction.rebind_all();
        });
    }

    pub(super) fn record_discovery(
        self: &Arc<Self>,
        round: u64,
        outcome: Result<Discovery, Error>,
    ) {
        match outcome {
            Ok(discovery) => {
                self.apply_if_active(|transaction| transaction.discover(round, &discovery))
            }
            Err(error) => {
                let mut state = self.state.lock();
                if !self.is_active() {
                    return;
                }
                state.caches.explain_placeholders(round, Err(&error));
                if state.discovery_error.replace(error.clone()) != Some(error) {
                    self.host.signal.raise();
                }
            }
        }
    }

    /// Announces a change to the CRD of this name, or with `None` that any may have changed.
    pub(super) fn record_definition_change(&self, name: Option<&str>) {
        self.definitions.lock().record(name);
        self.host.signal.raise();
    }

    /// If `refused` is a forbidden list of all namespaces, moves its watches to the member's
    /// fallback namespace.
    pub(super) fn fall_back_to_namespace(self: &Arc<Self>, refused: &Spec) {
        let mut state = self.state.lock();
        if let Some(resource) = refused.resource.as_ref().filter(|info| info.is_namespaced())
            && refused.namespace().is_none()
            && state.member.fallback_namespace.is_some()
            && state
                .denied
                .insert((resource.group_resource().clone(), refused.watch.scope().clone()))
        {
            drop(state);
            self.apply_if_active(|transaction| transaction.rebind_all());
        }
    }

    /// Gives each watch that is waiting for new caches those caches, if they have become ready.
    pub(super) fn finish_moves(self: &Arc<Self>) {
        let is_moving = self.state.lock().is_moving();
        if is_moving {
            self.apply_if_active(|transaction| transaction.rebind_all());
        }
    }

    /// Has discovery read more often while a caller or a watch is waiting for it to change.
    pub(super) fn update_discovery_interest(&self, state: &MemberState) {
        self.rounds.set_interest(
            self.discovery_watchers.load(Relaxed) > 0 || state.depends_on_definitions(),
        );
    }

    /// Whether the member is neither stopped nor suspended. If it is, whatever the monitor and the
    /// reflectors still report is ignored.
    fn is_active(&self) -> bool {
        !self.host.tasks.is_cancelled() && !self.transport.is_suspended()
    }

    fn apply_if_active(self: &Arc<Self>, change: impl FnOnce(&mut Transaction<'_>)) {
        let mut state = self.state.lock();
        if self.is_active() {
            self.apply(&mut state, change);
        }
    }

    /// Runs `change` as one transaction. Then starts the caches that it has made, and releases
    /// those that it no longer uses.
    fn apply(self: &Arc<Self>, state: &mut MemberState, change: impl FnOnce(&mut Transaction<'_>)) {
        let mut transaction = Transaction::new(state, &self.all);
        change(&mut transaction);
        let released = transaction.commit();
        for new in state.caches.take_unstarted() {
            let cache = Arc::clone(&new.cache);
            state.caches.set_reflector(&cache, self.spawn_reflector(new));
        }
        for Released { cache, may_linger } in released {
            if let Some(delay) = state.caches.release(&cache, may_linger) {
                state.caches.set_eviction_timer(&cache, self.spawn_eviction(&cache, delay));
            }
        }
        self.update_discovery_interest(state);
        self.host.signal.raise();
    }
}
