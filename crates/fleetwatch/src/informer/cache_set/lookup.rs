//! Finding one object in a set of caches.

use super::CacheSet;
use crate::{
    CacheId, CacheState, CacheStatus, Error, GroupResource, Lookup, Reason, Watch,
    event::{Condition, Counts, Spec},
    informer::{Cache, Membership, store::Name},
};

/// How certain it is that a cache would hold an object, if that exists.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Coverage {
    /// The cache is a placeholder, whose resource may turn out to be the object's.
    Perhaps,
    /// It holds the object if that matches its selectors.
    Selected,
    Whole,
}

impl CacheSet {
    pub(in crate::informer) fn lookup(
        &self,
        cluster: &str,
        resource: Option<&GroupResource>,
        name: Name<'_>,
    ) -> Lookup {
        // The membership is read before the caches. Otherwise a member that arrives between the two
        // readings would be reported as not watched.
        let membership = self.host().membership();
        let mut is_known_member = false;
        let best = self.with_caches_of(cluster, |caches| {
            let caches = caches.inspect(|_| is_known_member = true);
            best_answer(caches, resource, name).map(|(answer, _)| answer)
        });
        if let Some(answer) = best {
            return answer;
        }
        let membership = match self.host().membership() {
            // A stop during the look may have taken the caches away.
            Membership::Stopped => Membership::Stopped,
            _ if is_known_member => membership.of_known_member(),
            _ => membership,
        };
        match membership {
            Membership::Known => Lookup::NotWatched,
            unknown => Lookup::Unknown(placeholder_status(cluster, resource, &unknown)),
        }
    }

    /// The status of the cache whose answer [`lookup`](Self::lookup) gives.
    pub(in crate::informer) fn status_of(&self, key: &crate::Key) -> Option<CacheStatus> {
        self.with_caches_of(key.cluster(), |caches| {
            let best = best_answer(caches, Some(key.resource()), (key.namespace(), key.name()));
            best.map(|(_, cache)| cache.status())
        })
    }

    /// The version up to which that cache has heard of every change.
    pub(in crate::informer) fn version_of(&self, key: &crate::Key) -> Option<String> {
        self.with_caches_of(key.cluster(), |caches| {
            best_answer(caches, Some(key.resource()), (key.namespace(), key.name()))?.1.version()
        })
    }

    /// Whether a cache that could hold an object has yet to catch up after a restore.
    pub(crate) fn is_restored(&self, key: &crate::Key) -> bool {
        let name = (key.namespace(), key.name());
        self.with_caches_of(key.cluster(), |caches| {
            let mut restored = caches.filter(|cache| cache.is_restored());
            restored.any(|cache| coverage(cache, Some(key.resource()), name).is_some())
        })
    }

    /// Whether some cache is, or may turn out to be, the place for an object.
    pub(crate) fn covers(&self, key: &crate::Key) -> bool {
        let name = (key.namespace(), key.name());
        self.with_caches_of(key.cluster(), |caches| {
            caches.filter_map(|cache| coverage(cache, Some(key.resource()), name)).next().is_some()
        })
    }
}

/// The most informative answer among those of the caches, and the cache that gives it.
fn best_answer<'a>(
    caches: impl Iterator<Item = &'a Cache>,
    resource: Option<&GroupResource>,
    name: Name<'_>,
) -> Option<(Lookup, &'a Cache)> {
    let answers = caches.filter_map(|cache| {
        let (coverage, name) = coverage(cache, resource, name)?;
        Some((coverage, cache.lookup(name), cache))
    });
    let best = answers.max_by_key(|(coverage, answer, _)| weight(*coverage, answer));
    best.map(|(_, answer, cache)| (answer, cache))
}

/// Whether `cache` could hold the object. Also returns the name under which it would, since a
/// cluster-scoped object is stored without a namespace.
fn coverage<'a>(
    cache: &Cache,
    resource: Option<&GroupResource>,
    (namespace, name): Name<'a>,
) -> Option<(Coverage, Name<'a>)> {
    let spec = cache.spec();
    let scope = spec.watch.scope();
    let coverage = match (resource, spec.group_resource()) {
        (Some(wanted), Some(held)) if wanted != held => return None,
        (Some(wanted), None) if !spec.watch.resource().may_be_in(wanted.group()) => return None,
        (Some(_), None) => Coverage::Perhaps,
        _ if scope.is_selective() => Coverage::Selected,
        _ => Coverage::Whole,
    };
    let namespace = match &spec.resource {
        Some(served) if served.is_namespaced() => Some(namespace?),
        Some(_) => None,
        None => namespace,
    };
    scope.admits(namespace, name).then_some((coverage, (namespace, name)))
}

/// Ranks the answers of overlapping caches. The highest wins: a whole object, then a projected one,
/// then an absence that is certain.
fn weight(coverage: Coverage, answer: &Lookup) -> u8 {
    match (answer, coverage) {
        (Lookup::Found(object), _) => 5 + u8::from(!object.is_projected()),
        (_, Coverage::Perhaps) => 1,
        (Lookup::Absent, Coverage::Whole) => 4,
        (Lookup::Unknown(_), _) => 3,
        _ => 2,
    }
}

/// A status for a cluster that has no cache here, but that may be a member, since the members are
/// not all known.
fn placeholder_status(
    cluster: &str,
    resource: Option<&GroupResource>,
    membership: &Membership,
) -> CacheStatus {
    let resource = resource.cloned().unwrap_or_else(|| GroupResource::new("", "*"));
    let spec = Spec { cluster: cluster.into(), watch: Watch::new(resource), resource: None };
    let (mut condition, mut notice) = (Condition::syncing(), None);
    if let Membership::Loading(_) = membership {
        notice = Some("the members have not all been loaded yet".to_owned());
    } else if let Some(error) = membership.error() {
        // The error is about the list of members. In a cache's status, `NotServed` would wrongly
        // say that there are no such objects.
        let reason = Some(error.reason()).filter(|reason| *reason != Reason::NotServed);
        let error = Error::new(reason.unwrap_or(Reason::ServerError), error.message());
        (condition.state, condition.error) = (CacheState::Unavailable, Some(error));
    }
    CacheStatus::new(CacheId::new(spec), condition, Counts::default(), notice)
}
