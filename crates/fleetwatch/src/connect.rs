//! From a kubeconfig to requests: addresses, credentials and the transport.

mod address;
mod credentials;
mod dial;
mod failure;
mod gzip;
mod http2;
mod in_cluster;
pub(crate) mod kubeconfig;
mod pool;
mod profile;
mod proxy;
pub(crate) mod refusal;
pub(crate) mod request;
mod settings;
mod single_flight;
pub(crate) mod text;
mod tls;
mod transport;
mod trust;
mod yaml;

use std::{fmt, path::Path, sync::Arc};

pub use self::trust::{ExecPolicy, Trust};
use self::{kubeconfig::Kubeconfig, profile::Profile};
pub(crate) use self::{
    pool::ResponseBody, refusal::Refusal, settings::Settings, single_flight::SingleFlight,
    transport::Transport,
};
use crate::{Error, Options, Reason, context::Tasks};

/// How to reach one cluster: an address and credentials.
///
/// ```no_run
/// use fleetwatch::{ClusterRegistry, Connection, Member, Trust};
///
/// # async fn example(registry: ClusterRegistry, secret: &[u8]) -> Result<(), fleetwatch::Error> {
/// let home = Connection::infer(None, None).await?;
/// registry.insert(Member::new("home", home));
///
/// let edge = Connection::from_kubeconfig(secret, None, &Trust::untrusted())?;
/// registry.insert(Member::new("edge", edge));
/// # Ok(()) }
/// ```
///
/// A connection is a description, cheap to clone. It opens no socket, reads no credential file
/// and runs no plugin until a request needs it. Two connections are equal if their addresses and
/// credentials are, whatever their namespaces. `Debug` shows the address alone.
///
/// # Rotation
///
/// The token, certificate, key and CA files that a kubeconfig names are followed: a request
/// sees them as they were at most a second earlier, and a file that is missing or half-written
/// leaves its last good content in use. What an exec plugin or an OIDC provider issued is renewed
/// before it expires. A 401 refreshes the credentials at once. None of this ends a running watch.
/// The kubeconfig itself is read once; [`Kubeconfigs`](crate::Kubeconfigs) follows its edits.
///
/// # Cancellation and drop
///
/// Sockets and plugins belong to the manager or client that was made from a connection, so
/// dropping the connection ends nothing. A request that is dropped leaves a dial or a plugin
/// running for the next. Dropping the future of a method here has no effect but to lose its result.
#[derive(Clone)]
pub struct Connection {
    kind: Kind,
    namespace: Option<Arc<str>>,
}

#[derive(Clone)]
enum Kind {
    /// `origin` names the file and context, for errors that only a request brings out.
    Described {
        profile: Arc<Profile>,
        origin: Arc<str>,
    },
    Client(Arc<kube::Client>),
    Unusable(Error),
}

impl Connection {
    /// Sends every request through `client`, with whatever transport and retries that has.
    ///
    /// Its sockets remain the client's, so stopping a manager does not close them. Such a
    /// connection is equal only to its own clones.
    pub fn from_client(client: kube::Client) -> Self {
        Self {
            namespace: Some(client.default_namespace().into()),
            kind: Kind::Client(Arc::new(client)),
        }
    }

    /// Reads one context of a kubeconfig, in YAML or JSON, without any I/O.
    ///
    /// With no `context`, the current one is taken, or else the only one. Faults in other
    /// contexts do not matter. Relative paths are relative to the working directory.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidKubeconfig`] if the text is malformed or over 16 MiB, if the context is
    /// missing or broken, or if it asks for something that `trust` refuses.
    pub fn from_kubeconfig(
        kubeconfig: &[u8],
        context: Option<&str>,
        trust: &Trust,
    ) -> Result<Self, Error> {
        let kubeconfig = Kubeconfig::parse(kubeconfig, None)?;
        kubeconfig.connection(kubeconfig.choose(context)?, trust)
    }

    /// Finds a cluster as kubectl does: in the file `kubeconfig`, else in the files that
    /// `$KUBECONFIG` lists, else in `~/.kube/config`. If those define no context and none was
    /// asked for, a program in a pod gets its own cluster.
    ///
    /// The files have [`Trust::local`].
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidKubeconfig`] if there is no cluster to be found, or its context is broken.
    pub async fn infer(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self, Error> {
        let (file, context) = (kubeconfig.map(Path::to_owned), context.map(str::to_owned));
        let find = move || {
            let kubeconfig = match &file {
                Some(file) => Kubeconfig::read(file)?,
                None => {
                    let files = kubeconfig::default_files();
                    let merged = Kubeconfig::read_merged(&files)?;
                    if merged.contexts().next().is_none() {
                        let pod = context.is_none().then(in_cluster::connection).flatten();
                        return pod.unwrap_or_else(|| Err(kubeconfig::nothing_in(&files)));
                    }
                    merged
                }
            };
            kubeconfig.connection(kubeconfig.choose(context.as_deref())?, &Trust::local())
        };
        blocking(find).await?
    }

    /// A connection on which every request fails with `error`.
    ///
    /// It lets a source keep a member whose configuration is broken, so that the member is
    /// reported instead of missing.
    pub fn unusable(error: Error) -> Self {
        Self { kind: Kind::Unusable(error), namespace: None }
    }

    /// The server's URL, without any password, if the connection came from a kubeconfig or a pod.
    pub fn server(&self) -> Option<&str> {
        match &self.kind {
            Kind::Described { profile, .. } => Some(profile.server.address.as_str()),
            Kind::Client(_) | Kind::Unusable(_) => None,
        }
    }

    /// The namespace that the context names, the pod's own, or the client's default.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// Makes a client, which has sockets of its own and shares them with its clones. They close
    /// when the last clone and the last response are dropped. A member's connection is better
    /// shared through [`InformerManager::client`](crate::InformerManager::client).
    ///
    /// A request's own `Authorization` or `Impersonate-User` header takes the place of the
    /// kubeconfig's token or impersonation, but not of its client certificate. When the client gets
    /// no answer, its `kube::Error::Service` holds an [`Error`].
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as `kube::Client::new` does.
    pub fn client(&self) -> kube::Client {
        if let Kind::Client(client) = &self.kind {
            return kube::Client::clone(client);
        }
        let transport = Transport::new(self, &Settings::new(&Options::default(), &Tasks::new()));
        let service = tower::service_fn(move |request| {
            let transport = transport.clone();
            async move { transport.send(request).await }
        });
        kube::Client::new(service, self.namespace().unwrap_or("default"))
    }

    fn described(profile: Profile, origin: &str, namespace: &str) -> Self {
        Self {
            kind: Kind::Described { profile: Arc::new(profile), origin: origin.into() },
            namespace: (!namespace.is_empty()).then(|| namespace.into()),
        }
    }
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::Described { profile: a, .. }, Kind::Described { profile: b, .. }) => a == b,
            (Kind::Client(a), Kind::Client(b)) => Arc::ptr_eq(a, b),
            (Kind::Unusable(a), Kind::Unusable(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Connection {}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Connection");
        match &self.kind {
            Kind::Described { profile, .. } => {
                out.field("server", &profile.server.address.as_str())
            }
            Kind::Client(_) => &mut out,
            Kind::Unusable(error) => out.field("unusable", &error.message()),
        }
        .finish_non_exhaustive()
    }
}

/// Runs file or process work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| interrupted())
}

pub(crate) fn stopped() -> Error {
    Error::new(Reason::Stopped, "the member has been stopped, or has left the registry")
}

fn interrupted() -> Error {
    Error::new(Reason::Unreachable, "a background task ended before its work was done")
}

fn invalid(message: impl AsRef<str>) -> Error {
    Error::new(Reason::InvalidKubeconfig, message)
}
