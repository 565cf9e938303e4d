//! The replicas of a sharded gateway in one process, on a network in memory.

use std::{collections::BTreeMap, sync::Arc};

use fleetwatch::{
    ClusterRegistry, ClusterSelector, Connection, Error, FakeCluster, Federation, InformerManager,
    Member, Options, Ownership, Reason, Replica, WatchSet,
};
use fleetwatch_gateway::{Gateway, GatewayBuilder, PeerService};
use futures::{StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use tokio::sync::watch;
use tower::{BoxError, service_fn};

/// What the replicas share.
#[derive(Debug)]
pub struct Shards {
    /// It has their Leases.
    pub hub: FakeCluster,
    /// Each has the label `name`.
    pub members: BTreeMap<String, FakeCluster>,
    copies: usize,
    by_address: Arc<Mutex<BTreeMap<String, (PeerService, Switch)>>>,
}

/// One replica, which caches ConfigMaps. Dropping it is a crash.
#[derive(Debug)]
pub struct Shard {
    /// Its gateway.
    pub gateway: Gateway,
    /// Its share of the members.
    pub ownership: Ownership,
    /// All members.
    pub registry: ClusterRegistry,
    /// All its connections. While they are paused, it is like a process that has been stopped.
    pub process: Switch,
    /// Its connections to the members.
    pub member_links: Switch,
    /// What it caches.
    pub watches: WatchSet<()>,
}

/// Holds up or breaks the connections that go through it.
#[derive(Clone, Debug, Default)]
pub struct Switch(watch::Sender<Position>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Position {
    #[default]
    Open,
    Paused,
    Broken,
}

impl Shards {
    /// Empty members of these names, and no replica.
    pub fn new(members: &[&str], copies: usize) -> Self {
        let members = members.iter().map(|name| (name.to_string(), FakeCluster::new())).collect();
        Self { hub: FakeCluster::new(), members, copies, by_address: Arc::default() }
    }

    /// Starts a replica, whose address is its name.
    pub fn start(
        &self,
        name: &str,
        finish: impl FnOnce(GatewayBuilder) -> GatewayBuilder,
    ) -> Shard {
        let (process, member_links) = (Switch::default(), Switch::default());
        let hub = Connection::from_client(process.around(self.hub.connection().client()));
        let hub = InformerManager::new(Member::new("hub", hub), Options::default());
        let (registry, replica) =
            (ClusterRegistry::default(), Replica::new(&hub, "default", "shards"));
        let replica = replica.name(name).address(name).copies(self.copies);
        let ownership = replica.divide(&registry).expect("valid names");
        for (member, cluster) in &self.members {
            let client = process.around(member_links.around(cluster.client()));
            let labels = [("name", member.as_str())];
            registry.insert(
                Member::new(member.as_str(), Connection::from_client(client)).labels(labels),
            );
        }
        let watches = WatchSet::new(Federation::new(registry.clone()));
        let maps = "cm".parse().expect("a valid watch");
        watches.declare((), [maps], ClusterSelector::all()).expect("a valid watch");

        let (by_address, own) = (Arc::clone(&self.by_address), process.clone());
        let connect = move |address: &str| {
            let (service, other) = by_address.lock().get(address).cloned().ok_or_else(refused)?;
            Ok(own.around(other.around(Client::new(service, "default"))))
        };
        let gateway =
            finish(Gateway::builder(&registry, watches.all()).sharded(&ownership, connect)).start();
        let service = gateway.peer_service().expect("it is sharded");
        self.by_address.lock().insert(name.to_owned(), (service, process.clone()));
        Shard { gateway, ownership, registry, process, member_links, watches }
    }
}

fn refused() -> Error {
    Error::new(Reason::Unreachable, "connection refused")
}

impl Drop for Shard {
    fn drop(&mut self) {
        self.process.0.send_replace(Position::Broken);
    }
}

impl Switch {
    /// Nothing gets through, and nothing fails, until it is set again.
    pub fn set_paused(&self, is_paused: bool) {
        self.0.send_replace(if is_paused { Position::Paused } else { Position::Open });
    }

    /// Whether things get through.
    pub fn is_open(&self) -> bool {
        *self.0.borrow() == Position::Open
    }

    /// A client whose requests and answers go through this switch.
    pub fn around(&self, client: Client) -> Client {
        let switch = self.clone();
        let send = move |request: Request<Body>| {
            let (switch, client) = (switch.clone(), client.clone());
            async move {
                let response = switch.pass(client.send(request)).await??;
                let next = async |(switch, mut body): (Self, Body)| {
                    let frame = match switch.pass(body.frame()).await {
                        Ok(frame) => frame?.map_err(BoxError::from),
                        Err(error) => Err(error.into()),
                    };
                    Some((frame, (switch, body)))
                };
                Ok::<_, BoxError>(
                    response
                        .map(|body| StreamBody::new(stream::unfold((switch, body), next).boxed())),
                )
            }
        };
        Client::new(service_fn(send), "default")
    }

    async fn pass<T>(&self, transfer: impl Future<Output = T>) -> Result<T, Error> {
        let whole = async {
            self.until(|now| now == Position::Open).await;
            let output = transfer.await;
            self.until(|now| now == Position::Open).await;
            output
        };
        tokio::select! {
            biased;
            () = self.until(|now| now == Position::Broken) => Err(refused()),
            output = whole => Ok(output),
        }
    }

    async fn until(&self, accept: impl Fn(Position) -> bool) {
        self.0.subscribe().wait_for(|now| accept(*now)).await.expect("this is its sender");
    }
}
