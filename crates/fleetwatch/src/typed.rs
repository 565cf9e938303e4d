//! Reads and events of one Kubernetes type.

use std::{fmt, marker::PhantomData, ops::Deref};

use futures::{Stream, StreamExt};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::{
    CacheStatus, DeleteCause, Error, Event, GroupResource, Handler, Informer, Key, Lookup, Object,
    Query, Reason,
};

/// An [`Informer`] whose objects are read as a `K`, from [`Informer::typed`].
///
/// ```
/// use fleetwatch::{Federation, Watch};
/// use k8s_openapi::api::apps::v1::Deployment;
///
/// # fn example(fleet: Federation) -> Result<(), fleetwatch::Error> {
/// let deployments = fleet.informer(Watch::of::<Deployment>()).typed::<Deployment>();
/// match deployments.find("eu-1", Some("shop"), "web")? {
///     Some(web) => println!("{:?}", web.status),
///     None => println!("it does not exist"),
/// }
/// # Ok(())
/// # }
/// ```
///
/// `None` always means that the object is [absent](Lookup::Absent). Where the caches cannot tell,
/// a read fails with the cause. The cache stays packed, and each read decodes anew, so a struct of
/// just the fields that you need is quicker than the whole type.
///
/// It dereferences to its informer, and so can be given to whatever takes one.
pub struct TypedInformer<K> {
    informer: Informer,
    _type: PhantomData<fn() -> K>,
}

/// An object as a `K`, to which it dereferences, together with the [`Object`] that it was read from.
#[derive(Clone)]
pub struct Decoded<K> {
    object: Object,
    value: K,
}

/// An [`Event`] whose objects have been decoded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum TypedEvent<K> {
    /// As [`Event::Added`].
    Added(Decoded<K>),
    /// As [`Event::Updated`].
    #[non_exhaustive]
    Updated {
        /// The version that this subscriber last heard of.
        old: Decoded<K>,
        /// The version that replaces it.
        new: Decoded<K>,
    },
    /// As [`Event::Deleted`].
    #[non_exhaustive]
    Deleted {
        /// Its last known version.
        object: Decoded<K>,
        /// Why it left, which tells whether it may still exist.
        cause: DeleteCause,
    },
    /// As [`Event::State`].
    State(CacheStatus),
    /// As [`Event::Detached`].
    Detached(CacheStatus),
    /// An event with an object that does not fit `K`.
    #[non_exhaustive]
    Undecodable {
        /// The event itself, so that nothing is lost.
        event: Event,
        /// Which field does not fit.
        error: Error,
    },
}

impl Informer {
    /// Reads its objects as a `K`: their Kubernetes type, or a struct of some of their fields.
    pub fn typed<K: DeserializeOwned>(self) -> TypedInformer<K> {
        TypedInformer { informer: self, _type: PhantomData }
    }
}

impl<K: DeserializeOwned> TypedInformer<K> {
    /// As [`Informer::get`].
    ///
    /// # Errors
    ///
    /// If the object does not fit `K`, if no cache covers the key, or if the cache cannot tell
    /// whether the object exists. The reason is then the cache's own, or [`Reason::Loading`].
    pub fn get(&self, key: &Key) -> Result<Option<Decoded<K>>, Error> {
        decode(self.informer.get(key), key)
    }

    /// As [`Informer::find`].
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn find(
        &self,
        cluster: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Decoded<K>>, Error> {
        decode(self.informer.find(cluster, namespace, name), format_args!("{name:?} in {cluster}"))
    }

    /// Every object that matches, in no order. To go on without some caches, use
    /// [`Informer::snapshot`].
    ///
    /// # Errors
    ///
    /// If an object does not fit `K`, or the list could be incomplete: a cache that it concerns has
    /// no data or has skipped an object, or the members are not all known.
    pub fn list(&self, query: &Query) -> Result<Vec<Decoded<K>>, Error> {
        let snapshot = self.informer.snapshot(query);
        let has_gaps = |cache: &&CacheStatus| {
            cache.skipped() > 0 || !(cache.state().has_data() || cache.is_not_served())
        };
        let gap = snapshot.report().caches().iter().find(has_gaps).map(CacheStatus::shortfall);
        match snapshot.report().membership_error().or(gap) {
            Some(error) => Err(error.during("cannot list every object")),
            None => snapshot.into_iter().map(Decoded::new).collect(),
        }
    }

    /// As [`Informer::events`].
    pub fn events(&self) -> impl Stream<Item = TypedEvent<K>> + Send + Unpin + use<K> {
        self.informer.events().map(TypedEvent::from)
    }

    /// Waits until the cache shows `written`, which `cluster` has answered a write with.
    ///
    /// # Errors
    ///
    /// As [`Informer::wait_for_version`].
    pub async fn wait_for(&self, cluster: &str, written: &K) -> Result<(), Error>
    where
        K: Resource<DynamicType = ()>,
    {
        let key = Key::new(cluster, GroupResource::of::<K>(), &written.name_any());
        let key = key.within(&written.namespace().unwrap_or_default());
        self.informer.wait_for_version(&key, &written.resource_version().unwrap_or_default()).await
    }
}

fn decode<K: DeserializeOwned>(
    lookup: Lookup,
    what: impl fmt::Display,
) -> Result<Option<Decoded<K>>, Error> {
    match lookup {
        Lookup::Found(object) => Decoded::new(object).map(Some),
        Lookup::Absent => Ok(None),
        Lookup::Unknown(cache) => {
            Err(cache.shortfall().during(format_args!("cannot tell whether {what} exists")))
        }
        Lookup::NotWatched => {
            Err(Error::new(Reason::InvalidInput, format!("the informer does not watch {what}")))
        }
    }
}

impl Handler {
    /// As [`new`](Self::new), for a callback that takes its objects as a `K`.
    pub fn typed<K, F>(callback: impl Fn(TypedEvent<K>) -> F + Send + Sync + 'static) -> Self
    where
        K: DeserializeOwned,
        F: Future<Output = ()> + Send + 'static,
    {
        Self::new(move |event| callback(event.into()))
    }
}

impl<K: DeserializeOwned> From<Event> for TypedEvent<K> {
    fn from(event: Event) -> Self {
        let decoded = match event.clone() {
            Event::Added(new) => Decoded::new(new).map(Self::Added),
            Event::Updated { old, new } => {
                Decoded::new(old).and_then(|old| Ok(Self::Updated { old, new: Decoded::new(new)? }))
            }
            Event::Deleted { object, cause } => {
                Decoded::new(object).map(|object| Self::Deleted { object, cause })
            }
            Event::State(cache) => Ok(Self::State(cache)),
            Event::Detached(cache) => Ok(Self::Detached(cache)),
        };
        decoded.unwrap_or_else(|error| Self::Undecodable { event, error })
    }
}

impl<K> Decoded<K> {
    pub(crate) fn new(object: Object) -> Result<Self, Error>
    where
        K: DeserializeOwned,
    {
        Ok(Self { value: object.decode()?, object })
    }

    /// The packed object, which knows its cluster and its [key](Object::key).
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// The `K` alone.
    pub fn into_inner(self) -> K {
        self.value
    }
}

impl<K> Deref for Decoded<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.value
    }
}

/// It never shows the body, which may be a Secret's.
impl<K> fmt::Debug for Decoded<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

impl<K> Deref for TypedInformer<K> {
    type Target = Informer;

    fn deref(&self) -> &Informer {
        &self.informer
    }
}

impl<K> Clone for TypedInformer<K> {
    fn clone(&self) -> Self {
        Self { informer: self.informer.clone(), _type: PhantomData }
    }
}

impl<K> fmt::Debug for TypedInformer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedInformer").finish_non_exhaustive()
    }
}
