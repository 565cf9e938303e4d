//! A gateway over one reader, with clients that list, watch and resume as an informer does.

mod client;
mod readiness;

use std::{collections::HashSet, rc::Rc, sync::Arc};

use fleetwatch::Query;
use fleetwatch_gateway::Gateway;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::{
    client::{Client, Picture, Standing, TOKEN, Target},
    readiness::{READY_TIMEOUT, Readiness},
};
use crate::{consumer::Pace, reader::Reader, world::World};

pub(crate) struct Front {
    gateway: Gateway,
    reader: Rc<Reader>,
    watchers: Vec<Watcher>,
    readiness: Readiness,
}

struct Watcher {
    target: Target,
    picture: Arc<Mutex<Picture>>,
    _task: AbortOnDropHandle<()>,
}

impl Front {
    pub(crate) fn start(world: &mut World, reader: Rc<Reader>) -> Self {
        let log_bytes = world.rng.choice([0, 2000, 1 << 20]).unwrap();
        note!("  a gateway of {:?}, with a log of {log_bytes} bytes", reader.origin);
        let builder = Gateway::builder(&world.registry, reader.informer.clone());
        let gateway =
            builder.token(TOKEN).max_log_bytes(log_bytes).ready_timeout(READY_TIMEOUT).start();
        let watchers = Target::one_for_each_view(world, reader.wish()).map(|target| {
            let client = Client {
                number: world.next_number(),
                gateway: gateway.clone(),
                target,
                has_one_watch: reader.wish().is_some(),
                sites: world.sites(),
                picture: Arc::default(),
                pace: Pace::random(world),
                rng: world.rng.fork(),
            };
            note!("  client {} of {:?}", client.number, client.target);
            let picture = Arc::clone(&client.picture);
            Watcher { target, picture, _task: AbortOnDropHandle::new(tokio::spawn(client.run())) }
        });
        Self {
            watchers: watchers.into(),
            readiness: Readiness::start(&reader.informer),
            gateway,
            reader,
        }
    }

    /// Asserts what holds at every moment.
    pub(crate) fn check(&self) {
        if !self.reader.ended.get() {
            self.readiness.check(&self.gateway, &self.reader.informer);
        }
    }

    /// Whether each client holds what the caches hold, or is refused for good reason.
    pub(crate) fn converged(&self, world: &World) -> Result<(), String> {
        if self.reader.ended.get() {
            return if self.gateway.is_ready() {
                Err("the gateway goes on".into())
            } else {
                Ok(())
            };
        }
        let snapshot = self.reader.informer.snapshot(&Query::all());
        // An object that no client can see now would show once its version is cached again.
        let names =
            snapshot.objects().iter().map(|object| (object.key(), object.resource().version()));
        let (held, cached) = (self.gateway.stats().objects, names.collect::<HashSet<_>>().len());
        if held != cached {
            return Err(format!("the gateway holds {held} objects, and the caches {cached}"));
        }
        for Watcher { target, picture, .. } in &self.watchers {
            let mut cached = Picture::default().objects;
            for object in &snapshot {
                let site = &world.seat(object.cluster()).site;
                let record = site.state().server.etcd.record_of(object);
                let selection = target.selection;
                if target.includes(site.name)
                    && selection.admits(&record)
                    && selection.version == object.resource().version()
                {
                    cached.insert((site.name, record.slot), record);
                }
            }
            let Picture { standing, objects, is_warned } = &*picture.lock();
            // With a warning, the fleet view may leave out the members of all but one definition.
            let form = |member: &str| {
                world.seat(member).site.state().server.etcd.form_of(target.selection.resource)
            };
            let is_partial = *is_warned
                && !target.is_strict()
                && world.seats.iter().any(|seat| {
                    let of_form =
                        cached.iter().filter(|((own, _), _)| form(own) == form(seat.site.name));
                    of_form.eq(objects)
                });
            match standing {
                Standing::Watching if *objects == cached || is_partial => {}
                // The request is wider than the cache.
                Standing::Refused(400) if target.is_strict() => {}
                Standing::Refused(404) if cached.is_empty() => {}
                _ => {
                    return Err(format!(
                        "{target:?} is {standing:?} with {objects:?}, not {cached:?}"
                    ));
                }
            }
        }
        Ok(())
    }
}
