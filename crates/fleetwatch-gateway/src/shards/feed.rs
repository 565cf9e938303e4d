//! Follows what each replica publishes, and puts it into the mirror.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use fleetwatch::{ClusterRegistry, Discovery, GroupResource, Ownership};
use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use tokio::time::{interval, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    mirror::{MemberCopy, Mirror},
    peer::{CallError, Chunks, LocalRoutes, Peer, Transport},
    publisher::{HEARTBEAT, MemberUpdate, Update},
};
use crate::backend::MemberCatalog;

pub(crate) const FEED: &str = "feed";

/// A replica that has sent nothing for this long counts as down, and holds up no more requests.
const SILENCE: Duration = Duration::from_secs(3);

/// The first update has every member of its replica.
const FIRST_UPDATE_TIME: Duration = Duration::from_secs(10);

/// Makes a client for the replica at an address.
pub(crate) type Connect =
    Box<dyn Fn(&str) -> Result<kube::Client, fleetwatch::Error> + Send + Sync>;

/// What a feed has brought so far.
#[derive(Default)]
struct Received {
    /// The hash of each member's discovery.
    hashes: BTreeMap<Arc<str>, u64>,
    discoveries: BTreeMap<u64, Discovery>,
}

/// Takes the replica out of the mirror however its feed ends.
struct Joined<'a>(&'a Mirror, Arc<Peer>);

/// Follows this replica, and each other that has a Lease. Never returns.
pub(super) async fn follow_all(
    mirror: &Mirror,
    ownership: &Ownership,
    registry: &ClusterRegistry,
    local: LocalRoutes,
    connect: Connect,
) {
    let others = async {
        let (mut feeds, mut handles) =
            (FuturesUnordered::new(), BTreeMap::<String, AbortHandle>::new());
        let mut ticks = interval(HEARTBEAT / 2);
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {}
                Some(_) = feeds.next() => continue,
            }
            let (is_loaded, addresses) = (registry.is_loaded(), ownership.addresses());
            handles
                .extract_if(.., |address, _| !addresses.contains(address))
                .for_each(|(_, feed)| feed.abort());
            for address in &addresses {
                handles.entry(address.clone()).or_insert_with(|| {
                    let (feed, handle) =
                        abortable(follow_remote(mirror, address.clone(), &connect));
                    feeds.push(feed);
                    handle
                });
            }
            mirror.expect(addresses, is_loaded);
        }
    };
    let own = async {
        loop {
            let _ = follow(mirror, Transport::Local(Arc::clone(&local)), || {}).await;
            sleep(HEARTBEAT).await;
        }
    };
    tokio::join!(others, own);
}

async fn follow_remote(mirror: &Mirror, address: String, connect: &Connect) {
    let mut is_failing = false;
    loop {
        let on_joined = || {
            tracing::info!(address, "following a replica");
            mirror.note_attempt(&address, true);
            is_failing = false;
        };
        // A new client has new sockets, which a replica that was cut off silently needs.
        let Err(error) = match connect(&address) {
            Ok(client) => follow(mirror, Transport::Remote(client), on_joined).await,
            Err(error) => Err(CallError::Lost(error.to_string())),
        };
        mirror.note_attempt(&address, false);
        if !std::mem::replace(&mut is_failing, true) {
            tracing::warn!(address, %error, "cannot follow a replica");
        }
        sleep(HEARTBEAT).await;
    }
}

async fn follow(
    mirror: &Mirror,
    transport: Transport,
    on_joined: impl FnOnce(),
) -> Result<Infallible, CallError> {
    let down = CancellationToken::new();
    let first = async {
        let mut chunks = transport.call(FEED, &mirror.own_id(), &down).await?;
        Ok((chunks.json::<Update>().await?, chunks))
    };
    let (update, mut chunks): (_, Chunks) = within(FIRST_UPDATE_TIME, first).await?;
    let peer = Arc::new(Peer { id: update.id, name: update.name.clone(), transport, down });
    if !mirror.join(&peer) {
        return Err(CallError::Lost(
            "another address leads to the same replica; check --advertise-address".into(),
        ));
    }
    let (joined, mut received) = (Joined(mirror, peer), Received::default());
    received.apply(update, &joined);
    on_joined();
    loop {
        received.apply(within(SILENCE, chunks.json()).await?, &joined);
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    timeout(limit, call)
        .await
        .unwrap_or_else(|_| Err(CallError::Lost(format!("it has sent nothing for {limit:?}"))))
}

impl Received {
    fn apply(
        &mut self,
        Update { members, mut discoveries, .. }: Update,
        Joined(mirror, peer): &Joined<'_>,
    ) {
        if members.is_empty() {
            return;
        }
        self.discoveries.append(&mut discoveries);
        let members = Vec::from_iter(members.into_iter().map(|(name, member)| {
            match member.as_ref().and_then(|own| own.discovery) {
                Some(hash) => self.hashes.insert(Arc::clone(&name), hash),
                None => self.hashes.remove(&name),
            };
            (name, member.map(|member| self.show(member)))
        }));
        mirror.update(peer.id, members);
        let in_use = BTreeSet::from_iter(self.hashes.values());
        self.discoveries.retain(|hash, _| in_use.contains(hash));
    }

    fn show(
        &self,
        MemberUpdate { is_held, summary, caches, labels, definitions, discovery }: MemberUpdate,
    ) -> MemberCopy {
        let definitions = definitions
            .into_iter()
            .map(|(group, plural, own)| (GroupResource::new(&group, &plural), own));
        let discovery = discovery.and_then(|hash| self.discoveries.get(&hash)).cloned();
        MemberCopy {
            is_held,
            summary,
            catalog: MemberCatalog {
                caches,
                labels,
                definitions: definitions.collect(),
                discovery,
            },
        }
    }
}

impl Drop for Joined<'_> {
    fn drop(&mut self) {
        self.1.down.cancel();
        self.0.leave(self.1.id);
    }
}
