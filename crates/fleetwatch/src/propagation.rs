//! One object of a hub, acted on in many members.
//!
//! Two work queues share a `Progress`. The `gather` queue has a key for each hub object. It alone
//! decides: which members get the object, what the status says, and when the finalizer goes. The
//! `deliver` queue has a key for each pair of object and member, and calls the user's code.

mod builder;
mod deliver;
mod gather;
mod members;
mod progress;
mod status;

use std::fmt;

use serde::{Serialize, de::DeserializeOwned};

pub use self::{builder::PropagatorBuilder, status::MemberStatus};
use crate::{ClusterSelector, Decoded, Error, Federation, Informer, InformerManager, Reconciler};

/// What a [`Propagator`] does with one hub object in one member.
///
/// Its methods may be called again at any time, so each should do only what is still needed.
pub trait Propagate: Send + Sync + 'static {
    /// The hub's object. Its resource needs a `status` subresource, whose schema has the field
    /// `members` as a list of [`MemberStatus`].
    type Object: DeserializeOwned + Send + Sync + 'static;

    /// What is stored in the object's status about each member.
    type Status: Serialize + DeserializeOwned + Send + 'static;

    /// The members that are to have `object`.
    ///
    /// # Errors
    ///
    /// If the object does not say. That is recorded as an Event, and no member is touched until the
    /// object changes.
    fn members(&self, object: &Decoded<Self::Object>) -> Result<ClusterSelector, Error>;

    /// Makes `member` agree with `object`, and says how that stands.
    ///
    /// # Errors
    ///
    /// Any error is stored in the member's entry, and retried after a backoff unless its reason is
    /// [`InvalidInput`](crate::Reason::InvalidInput).
    fn apply(
        &self,
        object: &Decoded<Self::Object>,
        member: &InformerManager,
    ) -> impl Future<Output = Result<Self::Status, Error>> + Send;

    /// Undoes [`apply`](Self::apply), because the member is no longer selected or the object is being
    /// deleted. Returns whether nothing is left. If something is, it is called again within a second.
    ///
    /// Ask the server, as with [`Writer::get`](crate::Writer::get). A cache may not show the last
    /// `apply` yet.
    ///
    /// # Errors
    ///
    /// As `apply`.
    fn remove(
        &self,
        object: &Decoded<Self::Object>,
        member: &InformerManager,
    ) -> impl Future<Output = Result<bool, Error>> + Send;

    /// A struct of further fields for the status, such as totals. It must depend on its arguments
    /// alone, since any replica may write it. By default there are none.
    fn summarize(
        &self,
        _object: &Decoded<Self::Object>,
        _members: &[MemberStatus<Self::Status>],
    ) -> impl Serialize {
    }
}

/// A controller that acts on each object of a hub in the members that the object selects.
///
/// ```
/// use fleetwatch::{Federation, Informer, InformerManager, Propagate, Propagator};
///
/// # fn example(hub: InformerManager, placements: Informer, fleet: Federation, placer: impl Propagate) {
/// let propagator = Propagator::builder("example.com/placement", &hub, &placements, &fleet).start(placer);
/// # }
/// ```
///
/// Each pair of object and member is a key of its own, with its own backoff, and counts against that
/// member's [share of the runs](PropagatorBuilder::concurrency). So a member that hangs delays no
/// other. A pair runs when the object's generation, labels or annotations change, when the member
/// is relabelled or recovers, and when a [related](PropagatorBuilder::related) object changes.
///
/// It needs the right `patch` on the hub's resource and on its `status`.
///
/// # Ordering
///
/// The finalizer and a member's entry in `status.members` are stored *before* the first write to
/// that member. The entry is taken out after [`Propagate::remove`] has found nothing left, and the
/// finalizer goes with the last entry. So the hub's object alone says what is left to clean up,
/// whichever replica comes to do it.
///
/// A member that is down holds up the deletion. One that has been out of the registry for half a
/// minute loses its entry, and keeps what was put there.
///
/// # Cancellation and drop
///
/// As for a [`Reconciler`].
#[derive(Clone)]
#[must_use = "dropping it cancels its runs"]
pub struct Propagator {
    pub(crate) gather: Reconciler,
    pub(crate) deliver: Reconciler,
}

impl Propagator {
    /// Begins a propagator of `objects`, which is an informer of `hub`, to the members of `fleet`.
    /// `name` is its finalizer and its field manager in the hub, such as `example.com/placement`.
    pub fn builder(
        name: &str,
        hub: &InformerManager,
        objects: &Informer,
        fleet: &Federation,
    ) -> PropagatorBuilder {
        PropagatorBuilder::new(name, hub, objects, fleet)
    }

    /// As [`Reconciler::stop`].
    pub async fn stop(&self) {
        tokio::join!(self.deliver.stop(), self.gather.stop());
    }
}

impl fmt::Debug for Propagator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Propagator").finish_non_exhaustive()
    }
}
