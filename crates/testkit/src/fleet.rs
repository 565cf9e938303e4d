//! Many simulated API servers in one process, for benchmarks.
//!
//! Each member has its own loopback port, and speaks HTTP/2 and HTTP/1.1 over TLS. It answers lists,
//! streaming lists and watches, in JSON or protobuf, by copying [`Record`]s that were encoded
//! beforehand. Members can share their records, so a large fleet takes little memory.
//!
//! It has no selectors, no authentication and no history: a watch from an old version gets a 410.

mod collection;
mod encoding;
mod server;

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::Result;
use bytes::Bytes;
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::collection::{Collection, FIRST_VERSION};
use crate::{Authority, Kubeconfig, corpus::Item};

/// What every member serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `pods`.
    Pod,
    /// `nodes`.
    Node,
    /// `configmaps`.
    ConfigMap,
    /// `namespaces`.
    Namespace,
    /// `releases`, the custom resource of the [corpus](crate::corpus).
    Release,
    /// `customresourcedefinitions`, which discovery leaves out. A client that cannot watch them polls.
    CustomResourceDefinition,
}

impl Kind {
    const ALL: [Self; 6] = [
        Self::Pod,
        Self::Node,
        Self::ConfigMap,
        Self::Namespace,
        Self::Release,
        Self::CustomResourceDefinition,
    ];

    fn api_version(self) -> &'static str {
        match self {
            Self::Release => "corpus.example.com/v1",
            Self::CustomResourceDefinition => "apiextensions.k8s.io/v1",
            _ => "v1",
        }
    }

    fn path(self) -> String {
        let root = if self.api_version() == "v1" { "api" } else { "apis" };
        format!("/{root}/{}/{self:?}s", self.api_version()).to_lowercase()
    }
}

/// One version of one object, ready to be sent.
#[derive(Clone)]
pub struct Record {
    json: Bytes,
    protobuf: Option<Bytes>,
    version: u64,
}

impl Record {
    /// Encodes `item` as JSON.
    pub fn new(item: &Item) -> Self {
        let json = Bytes::copy_from_slice(item.json().as_bytes());
        Self { json, protobuf: None, version: item.resource_version() }
    }

    /// Adds the object's protobuf message, without an envelope.
    pub fn set_protobuf(&mut self, message: Bytes) {
        self.protobuf = Some(message);
    }

    /// The object as a GET returns it.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// Its resourceVersion.
    pub fn version(&self) -> u64 {
        self.version
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record").field("version", &self.version).finish_non_exhaustive()
    }
}

/// What one member starts with, each kind in the order of a list. Other kinds are empty.
pub type Contents = HashMap<Kind, Arc<Vec<Record>>>;

/// One simulated cluster.
#[derive(Debug)]
pub struct Member {
    kubeconfig: Kubeconfig,
    collections: HashMap<Kind, Collection>,
    connections: AtomicUsize,
    sent: AtomicUsize,
}

impl Member {
    /// How to reach it. The members are named `c0`, `c1` and so on.
    pub fn kubeconfig(&self) -> &Kubeconfig {
        &self.kubeconfig
    }

    /// Its objects of one kind.
    pub fn collection(&self, kind: Kind) -> &Collection {
        &self.collections[&kind]
    }

    /// How many bytes of bodies it has sent.
    pub fn bytes_sent(&self) -> usize {
        self.sent.load(Relaxed)
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }
}

/// Running members. They stop when this is dropped.
#[derive(Debug)]
pub struct Fleet {
    members: Vec<Arc<Member>>,
    _stop: DropGuard,
}

impl Fleet {
    /// Starts a member for each of `contents`.
    pub async fn start(contents: impl IntoIterator<Item = Contents>) -> Result<Self> {
        let (authority, stop) = (Authority::generate(), CancellationToken::new());
        let tls = server::acceptor(&authority.server(&["127.0.0.1"]))?;
        let mut fleet = Self { members: Vec::new(), _stop: stop.clone().drop_guard() };
        for (index, mut contents) in contents.into_iter().enumerate() {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let address = format!("https://{}", listener.local_addr()?);
            let kubeconfig = Kubeconfig::new(&format!("c{index}"), &address);
            let collections = Kind::ALL.map(|kind| {
                (kind, Collection::new(kind, contents.remove(&kind).unwrap_or_default()))
            });
            let member = Arc::new(Member {
                kubeconfig: kubeconfig.with_ca(&authority.pem()).with_token("simulated"),
                collections: collections.into(),
                connections: AtomicUsize::new(0),
                sent: AtomicUsize::new(0),
            });
            let serve = server::serve(listener, tls.clone(), Arc::clone(&member), stop.clone());
            tokio::spawn(stop.clone().run_until_cancelled_owned(serve));
            fleet.members.push(member);
        }
        Ok(fleet)
    }

    /// The members, in the order in which they were given.
    pub fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    /// The text of one kubeconfig with a context for each member.
    pub fn kubeconfig(&self) -> String {
        Kubeconfig::merge(self.members.iter().map(|member| &member.kubeconfig))
    }
}
