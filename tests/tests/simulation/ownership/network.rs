//! One replica's ways to the hub and to the members.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    sync::Arc,
    time::Duration,
};

use fleetwatch::{Connection, FakeCluster};
use futures::StreamExt;
use http::{Method, Request};
use http_body_util::{BodyStream, StreamBody};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, client::Body};
use parking_lot::Mutex;
use tokio::time::sleep;
use tower::{BoxError, service_fn};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Fault {
    #[default]
    None,
    /// Nothing gets through.
    Partition,
    /// Writes land, but their answers are lost.
    LostAnswers,
    /// Writes land up to 20 s late, even if the replica has given up on them.
    LateWrites,
    /// Requests work, but watches bring nothing.
    StuckWatches,
}

impl Fault {
    pub(super) const ALL: [Self; 4] =
        [Self::Partition, Self::LostAnswers, Self::LateWrites, Self::StuckWatches];
}

/// What has arrived at the members.
#[derive(Default)]
pub(super) struct Writes {
    /// Those that came from a replica which the hub did not have as the member's owner.
    pub(super) by_others: Vec<String>,
    pub(super) written: BTreeSet<String>,
    pub(super) handovers: usize,
    last_writer: BTreeMap<String, String>,
}

pub(super) fn to_hub(hub: &FakeCluster, fault: &Arc<Mutex<Fault>>) -> Connection {
    let (client, fault) = (hub.client(), Arc::clone(fault));
    let send = move |request: Request<Body>| {
        let (client, fault, is_write) =
            (client.clone(), Arc::clone(&fault), request.method() != Method::GET);
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch="));
        async move {
            let now = *fault.lock();
            let response = match now {
                Fault::Partition => pending().await,
                Fault::LostAnswers if is_write => {
                    return Err(BoxError::from(client.send(request).await.map(|_| "no answer")?));
                }
                Fault::LateWrites if is_write => {
                    let late = async move {
                        sleep(Duration::from_millis(fastrand::u64(..20_000))).await;
                        client.send(request).await
                    };
                    tokio::spawn(late).await??
                }
                _ => client.send(request).await?,
            };
            let is_stuck = move || match *fault.lock() {
                Fault::StuckWatches => is_watch,
                other => other == Fault::Partition,
            };
            Ok(response.map(|body| {
                StreamBody::new(BodyStream::new(body).then(move |frame| {
                    let is_stuck = is_stuck.clone();
                    Box::pin(async move {
                        while is_stuck() {
                            sleep(Duration::from_millis(100)).await;
                        }
                        frame
                    })
                }))
            }))
        }
    };
    Connection::from_client(Client::new(service_fn(send), "default"))
}

pub(super) fn to_member(
    cluster: &FakeCluster,
    hub: &FakeCluster,
    (replica, member): (&str, &str),
    writes: &Arc<Mutex<Writes>>,
) -> Connection {
    let state = Arc::new((
        cluster.client(),
        Api::<Lease>::all(hub.client()),
        replica.to_owned(),
        member.to_owned(),
        Arc::clone(writes),
    ));
    let send = move |request: Request<Body>| {
        let state = Arc::clone(&state);
        async move {
            let client = &state.0;
            if request.method() != Method::GET {
                // No time passes here, so no other replica has a turn. The task outlives a cancelled write.
                let state = Arc::clone(&state);
                tokio::spawn(async move {
                    let (_, leases, replica, member, writes) = &*state;
                    let owner =
                        owner(&leases.list(&Default::default()).await.unwrap().items, member);
                    writes.lock().note(replica, member, owner);
                });
            }
            client.send(request).await
        }
    };
    Connection::from_client(Client::new(service_fn(send), "default"))
}

/// The name of the replica that holds the member's Lease, if its own Lease has not been revoked.
fn owner(leases: &[Lease], member: &str) -> Option<String> {
    let holder = |lease: &Lease| lease.spec.as_ref()?.holder_identity.clone();
    let annotation = |lease: &Lease, key: &str| {
        lease.annotations().get(&format!("fleetwatch.dev/{key}")).cloned()
    };
    let identity =
        holder(leases.iter().find(|own| annotation(own, "member").as_deref() == Some(member))?)?;
    leases
        .iter()
        .filter(|own| holder(own).as_ref() == Some(&identity))
        .find_map(|own| annotation(own, "replica"))
}

impl Writes {
    fn note(&mut self, replica: &str, member: &str, owner: Option<String>) {
        if owner.as_deref() != Some(replica) {
            self.by_others.push(format!("{replica} wrote to {member}, which is {owner:?}'s"));
        }
        self.written.insert(member.to_owned());
        let last = self.last_writer.insert(member.to_owned(), replica.to_owned());
        self.handovers += usize::from(last.is_some_and(|last| last != replica));
    }
}
