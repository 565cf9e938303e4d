//! Streams and handlers, quick and slow, each of which folds what it hears.

use std::{
    collections::BTreeSet,
    panic::resume_unwind,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use fastrand::Rng;
use fleetwatch::{ClusterRegistry, Events, Handler, Informer, Query, Registration};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    etcd::TIERS,
    fold::{Fold, passes},
    reader::{Origin, Reader},
    server::EVENTS_IN_A_CHUNK,
    world::World,
};

pub(crate) struct Consumer {
    fold: Arc<Mutex<Fold>>,
    kind: Kind,
}

enum Kind {
    Stream { reader: Rc<Reader>, _task: AbortOnDropHandle<()> },
    Handler { handler: Handler, registrations: Vec<(Rc<Reader>, Registration)> },
}

/// How long a consumer takes over each event.
pub(crate) struct Pace {
    /// In milliseconds.
    longest: u64,
    rng: Mutex<Rng>,
    is_calm: Arc<AtomicBool>,
}

impl Pace {
    pub(crate) fn random(world: &mut World) -> Self {
        let longest = world.rng.choice([0, 0, 50, 1000, 10_000]).unwrap();
        Self { longest, rng: Mutex::new(world.rng.fork()), is_calm: Arc::clone(&world.is_calm) }
    }

    pub(crate) async fn dawdle(&self) {
        if self.longest > 0 && !self.is_calm.load(Relaxed) {
            let pause = self.rng.lock().u64(..self.longest);
            sleep(Duration::from_millis(pause)).await;
        }
    }
}

impl Consumer {
    pub(crate) fn start(world: &mut World, reader: Rc<Reader>) -> Self {
        let mut fold = Fold::new(world.next_number(), world.sites());
        fold.wish = reader.wish();
        fold.is_fickle = matches!(reader.origin, Origin::WholeSet | Origin::OneOfTheSet(_));
        fold.filter = (world.rng.u8(..4) == 0).then_some(TIERS[1]);
        fold.resyncs = world.rng.u8(..6) == 0;
        let (filter, style) = (fold.filter, world.rng.u8(..3));
        let resync = Duration::from_secs(if fold.resyncs { 5 } else { 0 });
        note!("  consumer {} of {:?}: {filter:?}, style {style}", fold.number, reader.origin);
        let fold = Arc::new(Mutex::new(fold));
        let listener = Listener {
            fold: Arc::clone(&fold),
            pace: Pace::random(world),
            registry: world.registry.clone(),
        };
        if style == 0 {
            let handler = listener.into_handler().matching(move |o| passes(filter, o));
            let handler = handler.resync(resync);
            let registrations = vec![(Rc::clone(&reader), reader.informer.register(&handler))];
            return Self { fold, kind: Kind::Handler { handler, registrations } };
        }
        let events = if world.rng.bool() {
            let (snapshot, events) = reader.informer.subscribe();
            fold.lock().start_from(&snapshot);
            events
        } else {
            reader.informer.events()
        };
        let events = events.matching(move |object| passes(filter, object)).resync(resync);
        let task = match style {
            1 => tokio::spawn(listener.take_events(events)),
            _ => tokio::spawn(listener.take_batches(
                events,
                reader.informer.clone(),
                world.max_queued_events,
            )),
        };
        Self { fold, kind: Kind::Stream { reader, _task: AbortOnDropHandle::new(task) } }
    }

    /// Registers a handler once more.
    pub(crate) fn register(&mut self, reader: Rc<Reader>) {
        let Kind::Handler { handler, registrations } = &mut self.kind else { return };
        let mut fold = self.fold.lock();
        note!("  consumer {} also of {:?}", fold.number, reader.origin);
        fold.wish = fold.wish.filter(|wish| Some(*wish) == reader.wish());
        fold.is_fickle = true;
        let registration = reader.informer.register(handler);
        registrations.push((reader, registration));
    }

    /// Drops a handler's oldest registration, if it goes on hearing through another.
    pub(crate) fn unregister(&mut self) {
        if let Kind::Handler { registrations, .. } = &mut self.kind
            && registrations[1..].iter().any(|(reader, _)| !reader.ended.get())
        {
            note!("  consumer {} drops a registration", self.fold.lock().number);
            drop(registrations.remove(0));
        }
    }

    pub(crate) fn converged(&self) -> Result<(), String> {
        let (fold, all) = (self.fold.lock(), |r: &Reader| r.informer.snapshot(&Query::all()));
        match &self.kind {
            Kind::Stream { reader, .. } if reader.ended.get() != fold.has_ended => {
                Err(format!("consumer {} has ended: {}", fold.number, fold.has_ended))
            }
            Kind::Stream { reader, .. } => fold.agrees(&[all(reader)], None),
            Kind::Handler { registrations, .. } => {
                let snapshots: Vec<_> = registrations.iter().map(|(own, _)| all(own)).collect();
                fold.agrees(&snapshots, None)
            }
        }
    }
}

struct Listener {
    fold: Arc<Mutex<Fold>>,
    pace: Pace,
    registry: ClusterRegistry,
}

impl Listener {
    fn is_exact(&self) -> bool {
        self.registry.stats().merged_events == 0
    }

    async fn take_events(self, mut events: Events) {
        while let Some(event) = events.next().await {
            self.fold.lock().hear(event, self.is_exact());
            self.pace.dawdle().await;
        }
        self.end();
    }

    /// A batch empties its cluster's queue, so the fold must then equal the caches at once.
    async fn take_batches(self, mut events: Events, informer: Informer, max_queued_events: usize) {
        while let Some(batch) = events.next_batch().await {
            {
                let (mut fold, cluster) = (self.fold.lock(), batch[0].cluster().to_owned());
                let now = informer.snapshot(&Query::all().cluster(&cluster));
                let merged =
                    fold.size(&cluster) + now.objects().len() + now.report().caches().len();
                // Merging starts with the push after the one that passed the limit.
                let bound = merged + 2 * (max_queued_events + EVENTS_IN_A_CHUNK);
                assert!(batch.len() <= bound, "a queue held {} events", batch.len());
                batch.into_iter().for_each(|event| fold.hear(event, self.is_exact()));
                fold.agrees(&[now], Some(&cluster)).unwrap();
            }
            self.pace.dawdle().await;
        }
        self.end();
    }

    fn end(&self) {
        let mut fold = self.fold.lock();
        fold.agrees(&[], None).expect("a stream ends only after everything is reported gone");
        fold.has_ended = true;
    }

    fn into_handler(self) -> Handler {
        let shared = Arc::new((self, Mutex::new(BTreeSet::new())));
        Handler::new(move |event| {
            let shared = Arc::clone(&shared);
            async move {
                let ((listener, busy), cluster) = (&*shared, event.cluster().to_owned());
                assert!(busy.lock().insert(cluster.clone()), "two calls at once for {cluster}");
                listener.fold.lock().hear(event, listener.is_exact());
                listener.pace.dawdle().await;
                busy.lock().remove(&cluster);
                if listener.pace.rng.lock().u8(..) == 0 {
                    // This skips the panic hook, which would fail the seed.
                    resume_unwind(Box::new("a handler's own fault"));
                }
            }
        })
    }
}
