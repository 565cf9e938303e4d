//! The program that uses the library: its informers, and what it has built on them.

use std::{
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fleetwatch::Federation;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    consumer::Consumer,
    gateway::Front,
    reader::{Origin, Reader},
    site::Site,
    world::{Seat, World},
};

pub(crate) struct Program {
    pub(crate) world: World,
    pub(crate) readers: Vec<Rc<Reader>>,
    pub(crate) consumers: Vec<Consumer>,
    pub(crate) front: Option<Front>,
}

impl Program {
    pub(crate) fn new(world: World) -> Self {
        Self { world, readers: Vec::new(), consumers: Vec::new(), front: None }
    }

    /// Asserts what holds at every moment.
    pub(crate) fn check(&self) {
        self.readers.iter().for_each(|reader| reader.check(&self.world));
        self.front.iter().for_each(Front::check);
    }

    /// Stops or crashes, lets the clusters change, and starts again from what was saved.
    pub(crate) async fn restart(&mut self) {
        // Some of the time this is long enough for a save in the background.
        sleep(Duration::from_millis(self.world.rng.u64(..8000))).await;
        self.check();
        let is_clean = self.world.rng.bool();
        note!("restart, clean: {is_clean}");
        (self.consumers, self.front) = (Vec::new(), None);
        if is_clean {
            self.world.registry.stop().await;
        }
        let origins = Vec::from_iter(self.readers.drain(..).map(|reader| reader.origin));
        let meanwhile = |world: &mut World| {
            for site in world.sites() {
                let writes = world.rng.choice([0, 2, 20]).unwrap();
                site.change(|state| {
                    (0..writes).for_each(|_| state.server.etcd.write(&mut world.rng))
                });
            }
            if world.rng.u8(..4) == 0 {
                world.damage_a_file();
            }
        };
        self.world.restart(meanwhile).await;
        for origin in origins {
            if let Origin::Federation(region, wish) = origin {
                let fleet = Federation::new(self.world.registry.clone()).select(region.selector());
                let informer = fleet.informer(wish.watch());
                self.readers.push(Rc::new(Reader { informer, origin, ended: false.into() }));
            }
        }
    }

    /// Returns once the faults are over.
    pub(crate) async fn calm_down(&self) {
        note!("no more faults");
        self.world.is_calm.store(true, Relaxed);
        let end = self.world.seats.iter().map(|seat| seat.site.state().faults.end()).max().unwrap();
        while Instant::now() < end {
            sleep_until(end.min(Instant::now() + Duration::from_secs(3))).await;
            self.check();
        }
    }

    /// Says what has not converged, if anything.
    pub(crate) fn converged(&self) -> Result<(), String> {
        let mut all = self.world.declared_caches(|_| true);
        for reader in &self.readers {
            let expected = reader.expected(&self.world);
            reader.converged(&self.world, &expected)?;
            all.extend(expected);
        }
        self.consumers.iter().try_for_each(Consumer::converged)?;
        self.front.iter().try_for_each(|front| front.converged(&self.world))?;
        for (at, Seat { site, .. }) in self.world.seats.iter().enumerate() {
            let (open, needed) = (site.open_watches(), all.iter().filter(|c| c.0 == at).count());
            if open != needed {
                return Err(format!("{} serves {open} watches for {needed} caches", site.name));
            }
        }
        match self.world.registry.stats().queued_events {
            0 => Ok(()),
            queued => Err(format!("{queued} events are queued")),
        }
    }

    /// Drops every handle, in half of the runs after a stop. The sites outlive that.
    pub(crate) async fn end(mut self) -> Vec<Arc<Site>> {
        let sites = self.world.sites();
        if self.world.rng.bool() {
            note!("stop");
            sites.iter().for_each(|site| site.state().may_unwatch = true);
            self.readers.iter().for_each(|reader| reader.ended.set(true));
            self.world.declared.clear();
            timeout(Duration::from_secs(1), self.world.registry.stop())
                .await
                .expect("a stop is prompt");
            // A consumer may be in the middle of its longest pause.
            sleep(Duration::from_secs(11)).await;
            self.converged().unwrap();
        }
        drop(self);
        sleep(Duration::from_millis(1)).await;
        sites
    }
}
