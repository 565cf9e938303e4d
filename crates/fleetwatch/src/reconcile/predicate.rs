//! Which updates are worth a run.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use crate::{Event, Object};

/// Decides whether an update triggers a run. Adds, deletes and resyncs always do.
///
/// ```
/// use fleetwatch::{Informer, Predicate, Reconciler};
///
/// # fn example(deployments: Informer) {
/// // A controller's own writes to the status then do not trigger it again.
/// let builder = Reconciler::builder(&deployments).when(Predicate::generation().or(Predicate::labels()));
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Predicate(Arc<Test>);

type Test = dyn Fn(&Object, &Object) -> bool + Send + Sync;

impl Predicate {
    /// Passes the updates for whose old and new version `test` is true. It must not block. If it
    /// panics, that is logged and the update passes.
    pub fn new(test: impl Fn(&Object, &Object) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(test))
    }

    /// Passes a change of `metadata.generation`, which follows the spec and the start of a deletion.
    /// An object without a generation, such as a ConfigMap, always passes.
    pub fn generation() -> Self {
        Self::new(|old, new| {
            let [old, new] =
                [old, new].map(|own| own.field::<i64>("/metadata/generation").ok().flatten());
            new.is_none() || old != new
        })
    }

    /// Passes a change of any label.
    pub fn labels() -> Self {
        Self::new(|old, new| old.labels().ne(new.labels()))
    }

    /// Passes a change of any annotation.
    pub fn annotations() -> Self {
        Self::new(|old, new| {
            let both = [old.unpack(), new.unpack()];
            let [old, new] = both.each_ref().map(|own| own.json().at(["metadata", "annotations"]));
            old.map(|json| json.as_bytes()) != new.map(|json| json.as_bytes())
        })
    }

    /// Passes what either passes.
    pub fn or(self, other: Self) -> Self {
        Self::new(move |old, new| (self.0)(old, new) || (other.0)(old, new))
    }

    pub(super) fn always() -> Self {
        Self::new(|_, _| true)
    }

    pub(super) fn passes(&self, event: &Event) -> bool {
        let Event::Updated { old, new } = event else { return true };
        event.is_resync()
            || catch_unwind(AssertUnwindSafe(|| (self.0)(old, new))).unwrap_or_else(|_| {
                tracing::error!(cluster = event.cluster(), "a predicate panicked");
                true
            })
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Predicate").finish_non_exhaustive()
    }
}
