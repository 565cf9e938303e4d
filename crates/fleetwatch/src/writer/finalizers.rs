//! Adding and removing finalizers.

use super::{Guarded, Version, Writer};
use crate::{Error, Object, Reason};

impl Writer {
    /// Makes the deletion of `object` wait for `finalizer`. Returns whether that took a write, after
    /// which `object` is out of date and its key is triggered again.
    ///
    /// ```
    /// # async fn example(writer: fleetwatch::Writer, object: fleetwatch::Object) -> Result<(), fleetwatch::Error> {
    /// const FINALIZER: &str = "example.com/dns";
    /// if object.is_deleting() {
    ///     // Undo what was done outside the cluster, and then:
    ///     writer.remove_finalizer(&object, FINALIZER).await?;
    /// } else {
    ///     writer.add_finalizer(&object, FINALIZER).await?;
    ///     // Only now do what will have to be undone.
    /// }
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the request fails. [`Reason::Conflict`] if the object has changed since it was read.
    pub async fn add_finalizer(&self, object: &Object, finalizer: &str) -> Result<bool, Error> {
        let mut all = finalizers(object)?;
        if all.iter().any(|own| own == finalizer) {
            return Ok(false);
        }
        all.push(finalizer.to_owned());
        self.set_finalizers(object, all).await.map(|()| true)
    }

    /// Lets the deletion of `object` go on without `finalizer`. It is no error if either has gone.
    ///
    /// # Errors
    ///
    /// As [`add_finalizer`](Self::add_finalizer).
    pub async fn remove_finalizer(&self, object: &Object, finalizer: &str) -> Result<(), Error> {
        let (own, others): (Vec<_>, _) =
            finalizers(object)?.into_iter().partition(|own| own == finalizer);
        if own.is_empty() {
            return Ok(());
        }
        match self.set_finalizers(object, others).await {
            Err(error) if error.reason() == Reason::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    async fn set_finalizers(&self, object: &Object, finalizers: Vec<String>) -> Result<(), Error> {
        let patch = Guarded::<()> { metadata: Version::of(object, Some(finalizers)), status: None };
        let patched =
            self.api_of(object)?.patch(object.name(), &self.merging(), &patch.to_patch()?).await;
        let explain = |error| {
            Error::from(error)
                .during(format_args!("cannot change the finalizers of {}", object.key()))
        };
        patched.map(drop).map_err(explain)
    }
}

/// The list is written whole, so a cache that has dropped it would erase the other finalizers.
fn finalizers(object: &Object) -> Result<Vec<String>, Error> {
    const PATH: &str = "/metadata/finalizers";
    if object.projection().dropped_fields().any(|dropped| dropped.starts_with(PATH)) {
        return Err(Error::invalid_input(format!(
            "the watch of {} drops its finalizers",
            object.key()
        )));
    }
    Ok(object.field::<Option<_>>(PATH)?.flatten().unwrap_or_default())
}
