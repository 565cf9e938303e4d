//! A subscriber that remembers what it hears, and checks that the order is possible.

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{Event, Events, Handler, Key, Object};
use futures::StreamExt;
use parking_lot::Mutex;
use testkit::eventually;

/// The objects that folding events gives. For subscribers whose caches do not overlap.
#[derive(Clone, Debug, Default)]
pub struct Mirror(BTreeMap<Key, Object>);

impl Mirror {
    /// Folds in one event. Fails unless each object goes through Added, Updated*, Deleted, with
    /// one UID, and with `old` being the version last delivered.
    pub fn apply(&mut self, event: &Event) -> Result<(), String> {
        let Some(object) = event.object() else { return Ok(()) };
        let known = match event {
            Event::Deleted { .. } => self.0.remove(&object.key()),
            _ => self.0.insert(object.key(), object.clone()),
        };
        let in_order = match (event, &known) {
            (Event::Added(_), known) => known.is_none(),
            (Event::Updated { old, new, .. }, Some(known)) => {
                known.ptr_eq(old) && old.uid() == new.uid()
            }
            (Event::Deleted { object, .. }, Some(known)) => known.uid() == object.uid(),
            _ => false,
        };
        in_order.then_some(()).ok_or_else(|| format!("{event:?} cannot follow {known:?}"))
    }

    /// The objects, by key.
    pub fn objects(&self) -> &BTreeMap<Key, Object> {
        &self.0
    }
}

/// An event in a few words: `Added one/a`, `Updated one/a`, `Resync one/a`, `Missing one/a` for a
/// delete by its cause, `one Synced`, `one Stale Unreachable` or `one Detached`.
pub fn describe(event: &Event) -> String {
    let name = |object: &Object| format!("{}/{}", object.cluster(), object.name());
    match event {
        Event::Added(object) => format!("Added {}", name(object)),
        Event::Updated { new, .. } if event.is_resync() => format!("Resync {}", name(new)),
        Event::Updated { new, .. } => format!("Updated {}", name(new)),
        Event::Deleted { object, cause, .. } => format!("{cause} {}", name(object)),
        Event::State(status) => match status.error() {
            Some(error) => format!("{} {} {}", status.cluster(), status.state(), error.reason()),
            None => format!("{} {}", status.cluster(), status.state()),
        },
        other => format!("{} Detached", other.cluster()),
    }
}

/// Records events in the background. Every read panics if they came in an impossible order.
#[derive(Clone, Debug, Default)]
pub struct Recorder(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    events: Vec<Event>,
    mirror: Mirror,
    faults: Vec<String>,
}

impl Recorder {
    /// Follows a stream until it ends, or the test does.
    pub fn of(mut events: Events) -> Self {
        let recorder = Self::default();
        let own = recorder.clone();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                own.record(event);
            }
        });
        recorder
    }

    /// A new handler that records here.
    pub fn handler(&self) -> Handler {
        let own = self.clone();
        Handler::new(move |event| {
            own.record(event);
            async {}
        })
    }

    /// Takes in one event.
    pub fn record(&self, event: Event) {
        let mut record = self.0.lock();
        let fault = record.mirror.apply(&event).err();
        record.faults.extend(fault);
        record.events.push(event);
    }

    /// Every event so far.
    pub fn events(&self) -> Vec<Event> {
        self.read(|record| record.events.clone())
    }

    /// Every event so far, [described](describe).
    pub fn lines(&self) -> Vec<String> {
        self.read(|record| record.events.iter().map(describe).collect())
    }

    /// As [`lines`](Self::lines), without the states.
    pub fn changes(&self) -> Vec<String> {
        self.events().iter().filter(|event| event.object().is_some()).map(describe).collect()
    }

    /// What the events add up to.
    pub fn mirror(&self) -> Mirror {
        self.read(|record| record.mirror.clone())
    }

    /// Forgets the events so far, but not what they add up to.
    pub fn clear(&self) {
        self.0.lock().events.clear();
    }

    /// Waits until an event with this [description](describe) has come.
    pub async fn heard(&self, line: &str) {
        let has_it = |lines: &Vec<String>| lines.iter().any(|own| own == line);
        eventually(line, async || self.lines(), has_it).await;
    }

    fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        let record = self.0.lock();
        assert!(record.faults.is_empty(), "events out of order: {:#?}", record.faults);
        read(&record)
    }
}
