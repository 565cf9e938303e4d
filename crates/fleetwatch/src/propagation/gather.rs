//! The run of one hub object. It gives each pair of object and member its task, and stores what
//! they report.

use std::{
    collections::BTreeMap,
    hash::BuildHasher,
    sync::{Arc, OnceLock},
};

use foldhash::{HashMap, quality::FixedState};
use kube::{api::ObjectMeta, runtime::events::EventType};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{
    Propagate,
    members::{DEPARTURE_TIME, Members},
    progress::Progress,
    status::Entry,
};
use crate::{
    Action, Decoded, Error, Informer, Key, Lookup, Object, Reason, Writer, reconcile::Queue,
};

/// What both queues of a propagator work on.
pub(super) struct Propagation<P: Propagate> {
    pub(super) user: P,
    pub(super) finalizer: String,
    pub(super) hub: Writer,
    pub(super) objects: Informer,
    pub(super) members: Arc<Members>,
    /// By the key of the hub object.
    pub(super) progress: Mutex<HashMap<Key, Progress<P::Object>>>,
    /// Set before the `gather` queue starts.
    pub(super) deliveries: OnceLock<Arc<Queue>>,
}

/// The part of the status that a propagator writes.
#[derive(Serialize)]
struct Status<'a, S> {
    members: &'a [Entry],
    #[serde(flatten)]
    summary: S,
}

impl<P: Propagate> Propagation<P> {
    pub(super) async fn gather(&self, key: &Key) -> Result<Action, Error> {
        let outcome = match self.objects.get(key) {
            Lookup::Found(object) => self.gather_object(key, object).await,
            _ => {
                self.progress.lock().remove(key);
                Ok(Action::done())
            }
        };
        match outcome {
            // Another replica was quicker, or the object has gone. The cache is about to show that.
            Err(error) if matches!(error.reason(), Reason::Conflict | Reason::NotFound) => {
                Ok(Action::requeue(DEPARTURE_TIME))
            }
            outcome => outcome,
        }
    }

    async fn gather_object(&self, key: &Key, object: Object) -> Result<Action, Error> {
        let is_replaced =
            |own: &Progress<_>| own.replaced_version.as_deref() == Some(object.resource_version());
        if self.progress.lock().get(key).is_some_and(is_replaced) {
            return Ok(Action::done());
        }
        let metadata: ObjectMeta = object.field("/metadata")?.unwrap_or_default();
        let is_deleting = metadata.deletion_timestamp.is_some();
        let stored: Vec<Entry> =
            object.field::<Option<_>>("/status/members")?.flatten().unwrap_or_default();
        if is_deleting && stored.is_empty() {
            self.progress.lock().remove(key);
            return self
                .hub
                .remove_finalizer(&object, &self.finalizer)
                .await
                .map(|()| Action::done());
        }
        if !is_deleting && self.hub.add_finalizer(&object, &self.finalizer).await? {
            return Ok(Action::done());
        }
        let read = Decoded::new(object.clone()).and_then(|decoded| {
            let selector = (!is_deleting).then(|| self.user.members(&decoded)).transpose()?;
            Ok((Arc::new(decoded), selector))
        });
        let (decoded, selector) = match read {
            Ok(read) => read,
            Err(error) => return Err(self.refuse(key, &object, &error).await),
        };

        let mut entries =
            BTreeMap::from_iter(stored.into_iter().map(|entry| (entry.name.clone(), entry)));
        let mut action = Action::done();
        entries.retain(|member, _| match self.members.missing_for(member) {
            Some(time) if time >= DEPARTURE_TIME => false,
            Some(time) => {
                action = Action::requeue(DEPARTURE_TIME - time);
                true
            }
            None => true,
        });
        let ObjectMeta { uid, generation, labels, annotations, .. } = &metadata;
        let (revision, owned) = (
            FixedState::default().hash_one((uid, generation, labels, annotations)),
            self.members.owned(),
        );
        let assigned = {
            let mut all = self.progress.lock();
            let progress =
                all.entry(key.clone()).or_insert_with(|| Progress::new(Arc::clone(&decoded)));
            progress.object = Arc::clone(&decoded);
            progress.plan(&mut entries, selector.as_ref(), revision, &owned)
        };
        if let Some(deliveries) = self.deliveries.get() {
            assigned.iter().for_each(|member| deliveries.enqueue(key.clone().in_cluster(member)));
        }
        self.store(key, &decoded, &Vec::from_iter(entries.into_values())).await?;
        Ok(action)
    }

    /// Leaves every member as it is, and tells the object's author why.
    async fn refuse(&self, key: &Key, object: &Object, error: &Error) -> Error {
        self.progress.lock().get_mut(key).into_iter().for_each(Progress::halt);
        if let Err(error) =
            self.hub.record(object, EventType::Warning, "InvalidSpec", error.message()).await
        {
            tracing::warn!(%key, "{error}");
        }
        Error::invalid_input(error.message())
    }

    async fn store(
        &self,
        key: &Key,
        decoded: &Decoded<P::Object>,
        entries: &[Entry],
    ) -> Result<(), Error> {
        let (object, status) = (decoded.object(), self.status(decoded, entries)?);
        let old: Map<String, Value> =
            object.field::<Option<_>>("/status")?.flatten().unwrap_or_default();
        if status.iter().all(|(field, value)| old.get(field).unwrap_or(&Value::Null) == value) {
            return Ok(());
        }
        let no_subresource = |error: Error| match error.reason() {
            Reason::NotFound
                if self.objects.get(key).found().is_some_and(|now| now.ptr_eq(object)) =>
            {
                Error::new(
                    Reason::NotServed,
                    format!("{error}; does its CRD have the status subresource?"),
                )
            }
            _ => error,
        };
        let written = self.hub.patch_status(object, &status).await.map_err(no_subresource)?;
        if !entries.is_empty() && written.data.pointer("/status/members/0/name").is_none() {
            return Err(Error::new(
                Reason::Rejected,
                "the hub has dropped status.members; add that field to the CRD's schema",
            ));
        }
        if written.metadata.resource_version.as_deref() != Some(object.resource_version())
            && let Some(progress) = self.progress.lock().get_mut(key)
        {
            progress.replaced_version = Some(object.resource_version().to_owned());
        }
        Ok(())
    }

    /// The summary is the user's own type, so the fields are compared as JSON.
    fn status(
        &self,
        object: &Decoded<P::Object>,
        entries: &[Entry],
    ) -> Result<Map<String, Value>, Error> {
        let decoded = Vec::from_iter(entries.iter().map(Entry::decode));
        let status = Status { members: entries, summary: self.user.summarize(object, &decoded) };
        let fields = serde_json::to_value(status).and_then(serde_json::from_value);
        fields
            .map_err(|error| Error::invalid_input(format!("the summary is not a struct: {error}")))
    }
}
