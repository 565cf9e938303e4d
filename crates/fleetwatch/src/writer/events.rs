//! Kubernetes Events, through kube's recorder.

use std::env;

use foldhash::HashMap;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use parking_lot::Mutex;

use super::Writer;
use crate::{Error, InformerManager, Object};

/// The server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// A recorder for each cluster, since that is what counts the repeats of an Event.
#[derive(Default)]
pub(super) struct Recorders(Mutex<HashMap<String, (InformerManager, Recorder)>>);

impl Writer {
    /// Records an Event about `object`, in its own cluster, where `kubectl describe` shows it.
    ///
    /// `reason` is one word in upper camel case. Repeats of a reason within six minutes are counted
    /// in the first Event, which keeps its note. It needs the rights `create` and `patch` on
    /// `events.events.k8s.io`.
    ///
    /// # Errors
    ///
    /// If the request fails. Most controllers log that and go on.
    pub async fn record(
        &self,
        object: &Object,
        type_: EventType,
        reason: &str,
        note: &str,
    ) -> Result<(), Error> {
        let note = note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned();
        let event = Event {
            type_,
            reason: reason.to_owned(),
            action: reason.to_owned(),
            note: Some(note),
            secondary: None,
        };
        let reference = ObjectReference {
            api_version: Some(object.resource().api_version()),
            kind: Some(object.resource().kind().to_owned()),
            namespace: object.namespace().map(str::to_owned),
            name: Some(object.name().to_owned()),
            uid: Some(object.uid().to_owned()),
            ..ObjectReference::default()
        };
        let recorder = self.recorders.of(self.member(object.cluster())?, &self.name);
        recorder.publish(&event, &reference).await.map_err(|error| {
            // After a failure the recorder is made anew. Its client may be for a cluster that has
            // been replaced, or the Event that it counts repeats in may have expired.
            self.recorders.0.lock().remove(object.cluster());
            Error::from(error).during(format_args!("cannot record an Event about {}", object.key()))
        })
    }
}

impl Recorders {
    fn of(&self, member: InformerManager, controller: &str) -> Recorder {
        let mut all = self.0.lock();
        if let Some((_, recorder)) = all.get(member.name()).filter(|(own, _)| !own.is_stopped()) {
            return recorder.clone();
        }
        all.retain(|_, (own, _)| !own.is_stopped());
        let reporter =
            Reporter { controller: controller.to_owned(), instance: env::var("HOSTNAME").ok() };
        let recorder = Recorder::new(member.client(), reporter);
        all.insert(member.name().to_owned(), (member, recorder.clone()));
        recorder
    }
}
