//! The Secrets that entries may name.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use fleetwatch::{
    CacheStatus, Connection, Error, Index, Informer, InformerManager, LabelSelector, Lookup,
    Object, Query, Reason, Trust, Watch,
};
use k8s_openapi::{ByteString, api::core::v1};
use kube::config::AuthInfo;
use serde::Deserialize;

/// Leaves Helm's Secrets out of the cache. Helm keeps each revision of a release in a large one, in
/// the same namespaces.
const NOT_RELEASES: &str = "type!=helm.sh/release.v1";

const PROFILE_LABEL: &str = "x-k8s.io/cluster-profile";
const CONSUMER: &str = "x-k8s.io/cluster-inventory-consumer=fleetwatch";

/// Which Secrets a source reads.
pub(super) enum SecretScope {
    None,
    Namespaces(BTreeSet<String>),
    /// The one of this name in each namespace, if it has these labels.
    Named(String, LabelSelector),
}

/// A cache of the Secrets that a source may read.
pub(super) struct SecretCache {
    /// `None` if the source reads no Secrets.
    informer: Option<Informer>,
    hub: String,
    /// The namespaces in which Secrets are read. `None` means all of them.
    namespaces: Option<BTreeSet<String>>,
    /// Finds the Secret of a `ClusterProfile` without going through those of all the others.
    by_profile: Index,
}

/// Reads Secrets for one entry. It notes what was read, so that the entry is looked at again only
/// when that changes.
pub(super) struct Secrets<'a> {
    secret_cache: &'a SecretCache,
    reads: RefCell<Reads>,
}

#[derive(Default)]
pub(super) struct Reads(Vec<Read>);

struct Read {
    namespace: String,
    query: SecretQuery,
    outcome: Result<Object, Error>,
}

/// The ways in which an entry can refer to a Secret.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SecretId {
    Name { namespace: String, name: String },
    Profile { namespace: String, profile: String },
}

enum SecretQuery {
    Named(String),
    /// The Secret of one `ClusterProfile` that matches `selector`.
    Labelled {
        profile: String,
        selector: LabelSelector,
    },
}

/// A Secret's values. It has no `Debug`, so that they cannot reach a log.
pub(super) struct Secret {
    /// `NAMESPACE/NAME`.
    path: String,
    data: BTreeMap<String, ByteString>,
}

impl SecretId {
    /// Every ID by which an entry could refer to `secret`.
    pub(super) fn all_of(secret: &Object) -> impl Iterator<Item = Self> {
        let namespace = || secret.namespace().unwrap_or_default().to_owned();
        let profile = secret.label(PROFILE_LABEL).map(str::to_owned);
        let profile = profile.map(|profile| Self::Profile { namespace: namespace(), profile });
        profile
            .into_iter()
            .chain([Self::Name { namespace: namespace(), name: secret.name().into() }])
    }
}

impl Reads {
    pub(super) fn secret_ids(&self) -> impl Iterator<Item = SecretId> {
        self.0.iter().map(|Read { namespace, query, .. }| {
            let namespace = namespace.clone();
            match query {
                SecretQuery::Named(name) => SecretId::Name { namespace, name: name.clone() },
                SecretQuery::Labelled { profile, .. } => {
                    SecretId::Profile { namespace, profile: profile.clone() }
                }
            }
        })
    }
}

impl SecretCache {
    pub(super) fn new(hub: &InformerManager, secret_scope: SecretScope) -> Self {
        let all = Watch::of::<v1::Secret>();
        let narrow = |watch: Watch, fields: &str| watch.clone().fields(fields).unwrap_or(watch);
        let (watch, namespaces) = match secret_scope {
            SecretScope::None => (None, None),
            SecretScope::Namespaces(own) => {
                (Some(narrow(all.namespaces(&own), NOT_RELEASES)), Some(own))
            }
            // With this selector, a role that lists the name in `resourceNames` is enough.
            SecretScope::Named(name, labels) => {
                (Some(narrow(all.label_selector(labels), &format!("metadata.name={name}"))), None)
            }
        };
        Self {
            informer: watch.map(|watch| hub.informer(watch)),
            hub: hub.name().to_owned(),
            namespaces,
            by_profile: Index::label(PROFILE_LABEL),
        }
    }

    pub(super) fn informer(&self) -> Option<&Informer> {
        self.informer.as_ref()
    }

    pub(super) fn open(&self) -> Secrets<'_> {
        Secrets { secret_cache: self, reads: RefCell::default() }
    }

    /// Whether the same reads would give the same answers now.
    pub(super) fn is_unchanged(&self, reads: &Reads) -> bool {
        reads.0.iter().all(|read| match (&read.outcome, self.read(&read.namespace, &read.query)) {
            (Ok(then), Ok(now)) => then.ptr_eq(&now),
            (Err(then), Err(now)) => *then == now,
            _ => false,
        })
    }

    fn read(&self, namespace: &str, query: &SecretQuery) -> Result<Object, Error> {
        match query {
            SecretQuery::Named(name) => self.find(namespace, name),
            SecretQuery::Labelled { profile, selector } => {
                self.select(namespace, profile, selector)
            }
        }
    }

    fn select(
        &self,
        namespace: &str,
        profile: &str,
        selector: &LabelSelector,
    ) -> Result<Object, Error> {
        let query = Query::all()
            .namespace(namespace)
            .index(&self.by_profile, profile)
            .label_selector(selector.clone());
        let snapshot = self.informer().map(|informer| informer.snapshot(&query));
        let mut caches = snapshot.iter().flat_map(|snapshot| snapshot.report().caches());
        if let Some(cache) = caches.find(|cache| !cache.state().has_data()) {
            return Err(unreadable(cache, &format!("{namespace}/*")));
        }
        match snapshot.as_ref().map(|snapshot| snapshot.objects()).unwrap_or_default() {
            [only] => Ok(only.clone()),
            [] => {
                let message =
                    format!("no Secret in the namespace {namespace:?} has the labels {selector}");
                Err(Error::new(Reason::SecretNotFound, message))
            }
            many => {
                let count = many.len();
                let message = format!(
                    "{count} Secrets in {namespace:?} have the labels {selector}; keep one"
                );
                Err(Error::new(Reason::Conflict, message))
            }
        }
    }

    fn find(&self, namespace: &str, name: &str) -> Result<Object, Error> {
        let is_read = self.namespaces.as_ref().is_none_or(|own| own.contains(namespace));
        let Some(informer) = self.informer().filter(|_| is_read) else {
            let message = format!(
                "the Secret {namespace}/{name} is outside the namespaces in which Secrets are read; \
                 add its namespace with --source-namespace"
            );
            return Err(Error::new(Reason::NotAllowed, message));
        };
        match informer.find(&self.hub, Some(namespace), name) {
            Lookup::Found(secret) => Ok(secret),
            // Only a cache that has never had data is an error. A stale one is believed, or else an
            // outage of the hub would change the member.
            Lookup::Unknown(cache) if !cache.state().has_data() => {
                Err(unreadable(&cache, &format!("{namespace}/{name}")))
            }
            _ => {
                let message = format!(
                    "the hub has no Secret {name:?} in the namespace {namespace:?}; create it there"
                );
                Err(Error::new(Reason::SecretNotFound, message))
            }
        }
    }
}

fn unreadable(cache: &CacheStatus, path: &str) -> Error {
    let message = format!(
        "the Secret {path} cannot be read: reading it takes the right to list and watch Secrets \
         in that namespace of the hub"
    );
    Error::new(cache.error().map_or(Reason::Unreachable, Error::reason), message)
}

impl Secrets<'_> {
    /// The Secret of that name, if it exists and is in a permitted namespace.
    pub(super) fn get(&self, namespace: &str, name: &str) -> Result<Secret, Error> {
        self.read(namespace, SecretQuery::Named(name.to_owned()))
    }

    /// The one Secret that is labelled as Fleetwatch's, for the `ClusterProfile` of that name.
    pub(super) fn of_profile(&self, namespace: &str, profile: &str) -> Result<Secret, Error> {
        let selector = format!("{PROFILE_LABEL}={profile},{CONSUMER}").parse()?;
        self.read(namespace, SecretQuery::Labelled { profile: profile.to_owned(), selector })
    }

    fn read(&self, namespace: &str, query: SecretQuery) -> Result<Secret, Error> {
        let (outcome, namespace) =
            (self.secret_cache.read(namespace, &query), namespace.to_owned());
        self.reads.borrow_mut().0.push(Read { namespace, query, outcome: outcome.clone() });
        Secret::decode(&outcome?)
    }

    pub(super) fn into_reads(self) -> Reads {
        self.reads.into_inner()
    }
}

impl Secret {
    pub(super) fn decode(secret: &Object) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Values {
            data: Option<BTreeMap<String, ByteString>>,
        }
        let path = format!("{}/{}", secret.namespace().unwrap_or_default(), secret.name());
        Ok(Self { path, data: secret.decode::<Values>()?.data.unwrap_or_default() })
    }

    pub(super) fn get(&self, key: &str) -> Option<&[u8]> {
        self.data.get(key).map(|value| value.0.as_slice())
    }

    /// The value of a key that has to be there.
    pub(super) fn require(&self, key: &str) -> Result<&[u8], Error> {
        self.get(key).ok_or_else(|| {
            let (path, keys) = (&self.path, self.data.keys().collect::<Vec<_>>());
            let message = format!("the Secret {path} has no key {key:?}; its keys are {keys:?}");
            Error::new(Reason::SecretNotFound, message)
        })
    }

    /// The user whose bearer token is the value of the key `token`.
    pub(super) fn token_user(&self) -> Result<AuthInfo, Error> {
        let token = String::from_utf8_lossy(self.require("token")?).trim().to_owned();
        Ok(AuthInfo { token: Some(token.into()), ..AuthInfo::default() })
    }

    /// Reads the value of `key` as a kubeconfig.
    pub(super) fn kubeconfig(
        &self,
        key: &str,
        context: Option<&str>,
        trust: &Trust,
    ) -> Result<Connection, Error> {
        Connection::from_kubeconfig(self.require(key)?, context, trust).map_err(|error| {
            let message = format!("fix the key {key:?} of the Secret {}: {error}", self.path);
            Error::new(error.reason(), message)
        })
    }
}
