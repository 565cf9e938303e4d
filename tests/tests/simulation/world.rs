//! The library under test, beside the model of what it has been told.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use fastrand::Rng;
use fleetwatch::{
    CacheId, ClusterRegistry, Connection, Federation, Index, Member, Options, StateDir, WatchSet,
};
use testkit::Scratch;
use tokio::time::{Instant, sleep};

use crate::{
    etcd::Form,
    server::Streaming,
    site::Site,
    wish::{REGIONS, Region, Selection, Wish},
};

const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// No cache is `Synced` once its member has been dark for this long.
pub(crate) const DETECTION: Duration =
    Duration::from_secs(PING_INTERVAL.as_secs() + PING_TIMEOUT.as_secs() + 1);

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) registry: ClusterRegistry,
    pub(crate) max_queued_events: usize,
    pub(crate) seats: Vec<Seat>,
    pub(crate) set: WatchSet<u8>,
    pub(crate) declared: BTreeMap<u8, (Vec<Wish>, Region)>,
    pub(crate) index: Option<Index>,
    /// The revision that each cache is known to have reached.
    pub(crate) revisions: RefCell<HashMap<CacheId, usize>>,
    /// Whether consumers have stopped dawdling.
    pub(crate) is_calm: Arc<AtomicBool>,
    options: Options,
    /// In runs with restarts.
    folder: Option<Scratch>,
    numbers: usize,
}

/// Caches, each with the number of its member.
pub(crate) type Caches = BTreeSet<(usize, Selection)>;

/// One name in the fleet.
pub(crate) struct Seat {
    pub(crate) site: Arc<Site>,
    /// While it is a member.
    pub(crate) connection: Option<Connection>,
    pub(crate) connected: Instant,
    pub(crate) region: &'static str,
    pub(crate) confined: &'static [&'static str],
}

impl World {
    pub(crate) fn new(mut rng: Rng, has_restarts: bool) -> Self {
        let max_queued_events = rng.choice([1, 2, 8, 4096]).unwrap();
        let options = Options::default()
            .max_queued_events(max_queued_events)
            .page_size(rng.choice([1, 2, 500, 500]).unwrap())
            .max_concurrent_lists(rng.choice([1, 16]).unwrap())
            .linger(Duration::from_secs(rng.choice([0, 0, 3]).unwrap()))
            .ping_interval(PING_INTERVAL)
            .ping_timeout(PING_TIMEOUT)
            .retry_interval(Duration::from_secs(2))
            .check_interval(Duration::from_secs(5))
            .discovery_interval(Duration::from_secs(5));
        let folder = has_restarts.then(|| Scratch::new().unwrap());
        let registry = start(&options, folder.as_ref());
        let names = ["one", "two", "three"].into_iter().take(rng.choice([1, 1, 2, 2, 3]).unwrap());
        Self {
            seats: names.map(|name| Seat::new(name, &mut rng)).collect(),
            set: WatchSet::new(Federation::new(registry.clone())),
            rng,
            registry,
            max_queued_events,
            declared: BTreeMap::new(),
            index: None,
            revisions: RefCell::default(),
            is_calm: Arc::default(),
            options,
            folder,
            numbers: 0,
        }
    }

    /// Ends the library as a crash would, and starts it again with the same members and declarations.
    /// Nothing else may hold it any more.
    pub(crate) async fn restart(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        self.registry = ClusterRegistry::default();
        self.set = WatchSet::new(Federation::new(self.registry.clone()));
        sleep(Duration::from_millis(1)).await;
        meanwhile(self);
        self.registry = start(&self.options, self.folder.as_ref());
        self.set = WatchSet::new(Federation::new(self.registry.clone()));
        for seat in &mut self.seats {
            let mut site = seat.site.state();
            (seat.connected, site.restart_revision) = (Instant::now(), site.server.etcd.revision());
            drop(site);
            seat.member().into_iter().for_each(|member| self.registry.insert(member));
        }
        for (owner, (wishes, region)) in &self.declared {
            let watches = wishes.iter().map(|wish| wish.watch());
            self.set.declare(*owner, watches, region.selector()).unwrap();
        }
    }

    /// Cuts one saved file short.
    pub(crate) fn damage_a_file(&mut self) {
        let entries = self.folder.iter().flat_map(|folder| fs::read_dir(folder.path()).unwrap());
        let files = BTreeSet::from_iter(entries.map(|entry| entry.unwrap().path()));
        if let Some(file) = self.rng.choice(files.iter().collect::<Vec<_>>()) {
            let bytes = fs::read(file).unwrap();
            fs::write(file, &bytes[..self.rng.usize(..=bytes.len())]).unwrap();
        }
    }

    pub(crate) fn next_number(&mut self) -> usize {
        self.numbers += 1;
        self.numbers
    }

    pub(crate) fn sites(&self) -> Vec<Arc<Site>> {
        self.seats.iter().map(|seat| Arc::clone(&seat.site)).collect()
    }

    pub(crate) fn seat(&self, name: &str) -> &Seat {
        self.seats.iter().find(|seat| seat.site.name == name).unwrap()
    }

    /// The caches that `wish` should come to have in `region`.
    pub(crate) fn caches(
        &self,
        region: Region,
        wish: Wish,
    ) -> impl Iterator<Item = (usize, Selection)> {
        let members = self.seats.iter().enumerate().filter(|(_, seat)| seat.connection.is_some());
        members.filter(move |(_, seat)| region.includes(seat.region)).flat_map(move |(at, seat)| {
            let selections = wish.selections(&seat.site.state().server.etcd, seat.confined);
            selections.into_iter().map(move |selection| (at, selection))
        })
    }

    pub(crate) fn declared_caches(&self, counts: impl Fn(Wish) -> bool) -> Caches {
        let declared = self.declared.values();
        let wishes = declared.flat_map(|(all, region)| all.iter().map(|wish| (*region, *wish)));
        wishes
            .filter(|(_, wish)| counts(*wish))
            .flat_map(|(r, wish)| self.caches(r, wish))
            .collect()
    }

    pub(crate) fn must_have_noticed_outage(&self, seat: &Seat) -> bool {
        let (faults, now) = (&seat.site.state().faults, Instant::now());
        now < faults.dark_until() && now > faults.dark_since.max(seat.connected) + DETECTION
    }
}

fn start(options: &Options, folder: Option<&Scratch>) -> ClusterRegistry {
    let folder = folder.map(|folder| StateDir::open(folder.path()).unwrap());
    ClusterRegistry::new(folder.into_iter().fold(options.clone(), Options::state_dir))
}

impl Seat {
    fn new(name: &'static str, rng: &mut Rng) -> Self {
        use Streaming::{FailsInTheStream, Ignores, Refuses, Serves};
        let site = Site::new(name, rng.fork());
        site.change(|state| {
            let streaming = [Serves, Serves, Serves, Serves, Refuses, FailsInTheStream, Ignores];
            state.server.streaming = rng.choice(streaming).unwrap();
            state.server.shows_definitions = rng.bool();
            state.latency = rng.choice([0, 0, 20, 300]).unwrap();
            state.server.etcd.form = Form::random(rng);
            state.server.etcd.define(rng.choice([None, Some(0), Some(0), Some(1)]).unwrap());
            (0..rng.u8(..10)).for_each(|_| state.server.etcd.write(rng));
            state.first_revision = state.server.etcd.revision();
        });
        let region = rng.choice(REGIONS).unwrap();
        Self { site, connection: None, connected: Instant::now(), region, confined: &[] }
    }

    /// Its description, while it is a member.
    pub(crate) fn member(&self) -> Option<Member> {
        let member = Member::new(self.site.name, self.connection.clone()?);
        Some(member.labels([("region", self.region)]).namespaces(self.confined.iter().copied()))
    }
}
