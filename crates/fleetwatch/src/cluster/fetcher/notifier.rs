//! Calls a fetcher's notifiers when the spec or the status of its object changes.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures::{FutureExt, future::BoxFuture};
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Object, context::Counters};

/// What a [`Fetcher`](crate::Fetcher)'s notifier hears.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The object before; `None` if it was absent, or had not been fetched yet.
    pub old: Option<Object>,
    /// The object now; `None` if it is absent.
    pub new: Option<Object>,
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    /// Everything except the status, and except the version counters that may change with it.
    Spec,
    Status,
}

pub(super) struct Notifier {
    pub(super) name: String,
    pub(super) part: Part,
    pub(super) call: Box<dyn FnMut(Change) -> BoxFuture<'static, ()> + Send>,
    pub(super) counters: Arc<Counters>,
}

impl Notifier {
    /// Tells of the changes from what `latest` holds at this call, until `removed`.
    pub(super) fn follow(
        mut self,
        mut latest: watch::Receiver<Option<Object>>,
        removed: CancellationToken,
    ) -> impl Future<Output = ()> {
        let mut known = latest.borrow_and_update().clone();
        async move {
            while let Some(Ok(())) = removed.run_until_cancelled(latest.changed()).await {
                let new = latest.borrow_and_update().clone();
                let old = std::mem::replace(&mut known, new.clone());
                if !removed.is_cancelled() && self.part.differs(old.as_ref(), new.as_ref()) {
                    self.tell(Change { old, new }).await;
                }
            }
        }
    }

    async fn tell(&mut self, change: Change) {
        let call = AssertUnwindSafe(async { (self.call)(change).await });
        if call.catch_unwind().await.is_err() {
            self.counters.handler_panics.fetch_add(1, Relaxed);
            tracing::error!(notifier = self.name, "a fetcher's notifier panicked");
        }
    }
}

impl Part {
    fn differs(self, old: Option<&Object>, new: Option<&Object>) -> bool {
        let [old, new] = [old, new].map(|object| object.map(Object::json).unwrap_or_default());
        self.of(&old) != self.of(&new)
    }

    /// The fields of this part, and those of the metadata. They stay text, which a server writes
    /// the same way each time, so that no number is rounded and no depth is too great.
    fn of(self, json: &[u8]) -> [BTreeMap<String, &str>; 2] {
        let mut fields = members(json);
        let mut metadata = members(fields.remove("metadata").unwrap_or_default().as_bytes());
        match self {
            Self::Spec => {
                fields.remove("status");
                metadata.retain(|name, _| name != "resourceVersion" && name != "generation");
            }
            Self::Status => {
                fields.retain(|name, value| name == "status" && !matches!(*value, "{}" | "null"));
                metadata.clear();
            }
        }
        [fields, metadata]
    }
}

fn members(json: &[u8]) -> BTreeMap<String, &str> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
    members.into_iter().map(|(name, value)| (name, value.get())).collect()
}
