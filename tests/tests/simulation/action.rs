//! The steps that a run is made of.

use std::{cell::Cell, rc::Rc, time::Duration};

use fastrand::Rng;
use fleetwatch::{Declaration, Federation, Index};
use tokio::time::Instant;

use crate::{
    consumer::Consumer,
    etcd::{Resource, SERVED},
    gateway::Front,
    program::Program,
    reader::{Origin, Reader},
    site::{Faults, State},
    wish::{self, REGIONS, Region, Wish},
    world::{DETECTION, World},
};

const MAX_READERS: usize = 4;
const MAX_CONSUMERS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    Write,
    Server(ServerAction),
    Member(MemberAction),
    Program(ProgramAction),
    /// Has every member serve widgets at two versions, and the gateway follow a declaration of one.
    BeginMigration,
}

/// What happens to one cluster, or on the way to it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ServerAction {
    Burst,
    Compact,
    CloseWatches,
    Reset,
    Refuse,
    FallSilent,
    FailRequests,
    /// Lists arrive a byte at a time.
    Trickle,
    Restart,
    Restore,
    BecomeAnother,
    Redefine,
}

/// What the registry is told of one member.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MemberAction {
    /// Joins, or swaps the credentials.
    Connect,
    Leave,
    Relabel,
    Confine,
}

/// What the program that uses the library does.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ProgramAction {
    Inform,
    DropInformer,
    Consume,
    DropConsumer,
    Register,
    Unregister,
    Declare,
    Withdraw,
    /// Moves the declarations of widgets to their other version, while a member is busy.
    SwitchVersion,
    Reindex,
    /// Starts the gateway, or another in its place.
    Serve,
}

impl Action {
    /// Each run leaves out about half of the kinds. That brings out what a kind would mask, and
    /// lets the checks be strict about whatever cannot have happened.
    pub(crate) fn repertoire(rng: &mut Rng) -> Vec<Self> {
        use {MemberAction::*, ProgramAction::*, ServerAction::*};
        let traffic =
            [Burst, Compact, CloseWatches, Reset, Refuse, FallSilent, FailRequests, Trickle];
        let upheavals = [Restart, Restore, BecomeAnother, Redefine, Redefine];
        let readers = [Inform, DropInformer, Declare, Withdraw, SwitchVersion, Reindex, Serve];
        let consumers = [Consume, DropConsumer, Register, Unregister];
        let mut kinds: Vec<_> = traffic.into_iter().chain(upheavals).map(Self::Server).collect();
        kinds.extend([Leave, Relabel, Confine].map(Self::Member));
        kinds.extend(readers.into_iter().chain(consumers).map(Self::Program));
        let share = rng.u8(1..4);
        kinds.retain(|_| rng.u8(..4) < share);
        kinds.extend([Self::Member(Connect)]);
        kinds.extend(vec![Self::Write; 1 + kinds.len() / 2]);
        kinds
    }

    /// Gives a run something to work on.
    pub(crate) fn opening(rng: &mut Rng) -> Vec<Self> {
        use ProgramAction::{Consume, Declare, Inform, Serve};
        let mut steps = vec![Self::Member(MemberAction::Connect); 3];
        steps.extend([Declare, Inform, Inform].map(Self::Program).into_iter().skip(rng.usize(..3)));
        steps.extend((rng.u8(..4) == 0).then_some(Self::Server(ServerAction::Trickle)));
        rng.shuffle(&mut steps);
        steps.extend([Consume, if rng.bool() { Consume } else { Serve }].map(Self::Program));
        steps
    }

    /// The opening and the repertoire of a run in which caches keep replacing each other. Random
    /// steps would seldom set that up.
    pub(crate) fn migration() -> (Vec<Self>, Vec<Self>) {
        let mut opening = vec![Self::Member(MemberAction::Connect); 3];
        opening.push(Self::BeginMigration);
        let switch = Self::Program(ProgramAction::SwitchVersion);
        (opening, vec![switch, switch, Self::Write, Self::Server(ServerAction::CloseWatches)])
    }

    pub(crate) fn take(self, program: &mut Program) {
        let world = &mut program.world;
        let at = world.rng.usize(..world.seats.len());
        let (site, rng) = (&world.seats[at].site, &mut world.rng);
        note!("{self:?} ({})", site.name);
        match self {
            Self::Write => site.change(|state| state.server.etcd.write(rng)),
            Self::Server(action) => site.change(|state| action.take(state, rng)),
            Self::Member(action) => action.take(program, at),
            Self::Program(action) => action.take(program, at),
            Self::BeginMigration => begin_migration(program),
        }
    }
}

impl ServerAction {
    fn take(self, state: &mut State, rng: &mut Rng) {
        let State { server, faults, may_unwatch, is_sick, .. } = state;
        *is_sick |= !matches!(self, Self::Burst);
        let (etcd, now) = (&mut server.etcd, Instant::now());
        let longest = rng.choice([300, 3000, 14_000]).unwrap();
        let time = Duration::from_millis(rng.u64(..longest));
        match self {
            Self::Burst => (0..rng.u8(5..40)).for_each(|_| etcd.write(rng)),
            Self::Compact => etcd.compacted = etcd.revision(),
            Self::CloseWatches => faults.closes += 1,
            Self::Reset => faults.resets += 1,
            Self::Refuse => go_down(faults, time),
            Self::FallSilent => {
                note!("  for {time:?}");
                go_dark(faults);
                faults.silent_until = faults.silent_until.max(now + time);
                // A firewall forgets the connections, and tells neither end.
                faults.losses += u64::from(time > DETECTION);
            }
            Self::FailRequests => {
                faults.failing_until = now + time;
                faults.failure = (rng.choice([401, 403, 429, 500, 503]).unwrap(), rng.u8(1..=4));
                note!("  with {:?} for {time:?}", faults.failure);
            }
            Self::Trickle => faults.trickling_until = faults.trickling_until.max(now + 4 * time),
            Self::Restart => {
                restart(faults, time, rng);
                etcd.compacted = etcd.revision();
            }
            Self::Restore => {
                restart(faults, time, rng);
                let (before, to) = (etcd.revision(), rng.usize(1..=etcd.revision()));
                note!("  from {before} to {to}");
                etcd.restore(to);
                let end = if rng.bool() { before + 1 } else { to };
                while etcd.revision() < end {
                    etcd.write(rng);
                }
                // The definition may be another, or gone.
                *may_unwatch = true;
            }
            Self::BecomeAnother => {
                restart(faults, time, rng);
                etcd.become_another_cluster();
                etcd.define(rng.choice([None, Some(0), Some(2)]).unwrap());
                (0..rng.u8(..20)).for_each(|_| etcd.write(rng));
                *may_unwatch = true;
            }
            Self::Redefine => {
                etcd.define(Some(rng.usize(..SERVED.len())).filter(|_| rng.u8(..5) < 3));
                *may_unwatch = true;
            }
        }
    }
}

fn go_dark(faults: &mut Faults) {
    if faults.dark_until() <= Instant::now() {
        faults.dark_since = Instant::now();
    }
}

fn go_down(faults: &mut Faults, time: Duration) {
    note!("  down for {time:?}");
    go_dark(faults);
    faults.refusing_until = faults.refusing_until.max(Instant::now() + time);
    faults.resets += 1;
}

fn restart(faults: &mut Faults, time: Duration, rng: &mut Rng) {
    go_down(faults, Duration::from_secs(2) + time);
    faults.starting_until = faults.refusing_until + Duration::from_millis(rng.u64(..3000));
}

impl MemberAction {
    fn take(self, Program { world, readers, .. }: &mut Program, at: usize) {
        let (seat, rng) = (&mut world.seats[at], &mut world.rng);
        match self {
            Self::Connect => {
                (seat.connection, seat.connected) = (Some(seat.site.connection()), Instant::now());
            }
            Self::Leave => {
                seat.connection = None;
                let of_it = |r: &&Rc<Reader>| matches!(r.origin, Origin::Manager(m, _) if m == at);
                readers.iter().filter(of_it).for_each(|reader| reader.ended.set(true));
            }
            Self::Relabel => seat.region = rng.choice(REGIONS).unwrap(),
            Self::Confine => seat.confined = wish::namespaces(rng),
        }
        note!("  in {}, confined to {:?}", seat.region, seat.confined);
        seat.site.state().may_unwatch |= !matches!(self, Self::Connect);
        match seat.member() {
            Some(member) => world.registry.insert(member),
            None => world.registry.remove(seat.site.name),
        }
    }
}

impl ProgramAction {
    fn take(self, program: &mut Program, at: usize) {
        let Program { world, readers, consumers, front } = program;
        let reader = world.rng.choice(&*readers).cloned();
        let consumer = world.rng.choice(0..consumers.len());
        match (self, reader, consumer) {
            (Self::Inform, ..) if readers.len() < MAX_READERS => readers.push(inform(world, at)),
            // The model counts on the list of readers to hold every one that is in use.
            (Self::DropInformer, Some(reader), _) if Rc::strong_count(&reader) == 2 => {
                note!("  {:?}", reader.origin);
                readers.retain(|other| !Rc::ptr_eq(other, &reader));
            }
            (Self::Consume, Some(reader), _) if consumers.len() < MAX_CONSUMERS => {
                let consumer = Consumer::start(world, reader);
                consumers.push(consumer);
            }
            (Self::DropConsumer, _, Some(consumer)) => drop(consumers.remove(consumer)),
            (Self::Register, Some(reader), Some(at)) => consumers[at].register(reader),
            (Self::Unregister, _, Some(consumer)) => consumers[consumer].unregister(),
            (Self::Declare, ..) => {
                let rng = &mut world.rng;
                let wishes = (0..rng.u8(1..3)).map(|_| Wish::random(rng)).collect();
                let declaration = (wishes, Region::random(rng));
                let key = rng.u8(..2);
                declare(program, key, Some(declaration));
            }
            (Self::Withdraw, ..) => {
                let key = world.rng.u8(..2);
                declare(program, key, None);
            }
            (Self::SwitchVersion, ..) => {
                let (site, rng) = (&world.seats[at].site, &mut world.rng);
                site.change(|state| (0..rng.u8(..4)).for_each(|_| state.server.etcd.write(rng)));
                for (key, (wishes, region)) in world.declared.clone() {
                    let wishes = wishes.into_iter().map(Wish::at_other_version).collect();
                    declare(program, key, Some((wishes, region)));
                }
            }
            (Self::Reindex, Some(reader), _) => {
                let index = Index::label("tier");
                reader.informer.add_index(&index);
                world.index = Some(index);
            }
            (Self::Serve, Some(reader), _) => *front = Some(Front::start(world, reader)),
            _ => {}
        }
    }
}

fn inform(world: &mut World, at: usize) -> Rc<Reader> {
    let rng = &mut world.rng;
    let (wish, manager) = (Wish::random(rng), world.registry.get(world.seats[at].site.name));
    let declared = world.declared.values().next().map(|(wishes, _)| wishes[0]);
    let (origin, informer) = match (rng.u8(..6), manager, declared) {
        (0, Some(manager), _) => (Origin::Manager(at, wish), manager.informer(wish.watch())),
        (1, _, Some(own)) => (Origin::OneOfTheSet(own), world.set.informer(&own.watch()).unwrap()),
        (2, ..) => (Origin::WholeSet, world.set.all()),
        _ => {
            let region = Region::random(rng);
            let federation = Federation::new(world.registry.clone()).select(region.selector());
            (Origin::Federation(region, wish), federation.informer(wish.watch()))
        }
    };
    note!("  {origin:?}");
    Rc::new(Reader { informer, origin, ended: Cell::new(false) })
}

fn begin_migration(program: &mut Program) {
    let wish = Wish {
        resource: Resource::Widgets,
        spelling: wish::WIDGETS[0],
        namespaces: &[],
        tier: None,
        metadata_only: false,
    };
    let Program { world, readers, .. } = program;
    for seat in &world.seats {
        seat.site.change(|state| {
            state.server.etcd.define(Some(1));
            state.may_unwatch = true;
        });
    }
    // These keep both caches running, so that one can take over from the other at once.
    for own in [wish, wish.at_other_version()] {
        let informer = Federation::new(world.registry.clone()).informer(own.watch());
        let origin = Origin::Federation(Region(None), own);
        readers.push(Rc::new(Reader { informer, origin, ended: Cell::new(false) }));
    }
    let (informer, origin) = (world.set.all(), Origin::WholeSet);
    let reader = Rc::new(Reader { informer, origin, ended: Cell::new(false) });
    readers.push(Rc::clone(&reader));
    declare(program, 0, Some((vec![wish], Region(None))));
    program.front = Some(Front::start(&mut program.world, reader));
}

/// Sets or withdraws the declaration of one key, alone or by replacing the whole set.
fn declare(program: &mut Program, key: u8, declaration: Option<(Vec<Wish>, Region)>) {
    let Program { world, readers, .. } = program;
    note!("  {key}: {declaration:?}");
    world.declared.remove(&key);
    world.declared.extend(declaration.map(|declaration| (key, declaration)));
    let watches = |wishes: &[Wish]| wishes.iter().map(|wish| wish.watch()).collect::<Vec<_>>();
    match world.declared.get(&key) {
        _ if world.rng.bool() => {
            let all = world.declared.iter().map(|(key, (wishes, region))| {
                (*key, Declaration::new(watches(wishes), region.selector()))
            });
            assert!(world.set.replace(all).failed().is_empty());
        }
        Some((all, region)) => world.set.declare(key, watches(all), region.selector()).unwrap(),
        None => drop(world.set.withdraw(&key)),
    }
    for reader in readers {
        if let Origin::OneOfTheSet(wish) = reader.origin
            && !world.declared.values().any(|(wishes, _)| wishes.contains(&wish))
        {
            reader.ended.set(true);
        }
    }
}
