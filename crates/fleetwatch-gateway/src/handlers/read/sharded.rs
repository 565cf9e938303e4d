//! A read in a sharded gateway, at the replica that has the reader.
//!
//! Every replica that answers takes a snapshot, and says what it has of each member. This one picks a
//! copy of each member, and decides between an answer and a refusal just as an unsharded gateway
//! does. The replicas then filter and write their own objects, and this one passes the bytes on.

mod follow_names;
mod get;
mod list;
mod report;
mod watch;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    Read,
    coverage::Coverage,
    gathered::{Gathered, Part, Placed},
    protocol::{self, Offer, Open, Opened, Question},
};
use crate::{
    failure::Failure,
    request::Verb,
    shards::{CallError, Candidate, Choice, Peer, Point, Shards},
    store::{MemberSnapshot, Snapshot},
};

/// A replica that takes longer to open its snapshot is left out of the answer.
const OPEN_TIMEOUT: Duration = Duration::from_secs(3);

/// The snapshots are not taken at one instant, so a member that is just moving can be missed. They
/// are taken once more after this pause.
const MOVE_TIME: Duration = Duration::from_millis(250);

/// The offers for one member, each with the index of its part, and whether it is in the registry.
type Offers = BTreeMap<Arc<str>, (bool, Vec<(usize, Offer)>)>;

impl Read {
    pub(super) async fn gather(
        &self,
        shards: &Shards,
        needs_whole_objects: bool,
    ) -> Result<Gathered, Failure> {
        let (gathered, has_lost_a_member) = self.gather_once(shards, needs_whole_objects).await?;
        if !has_lost_a_member {
            return Ok(gathered);
        }
        drop(gathered);
        sleep(MOVE_TIME).await;
        Ok(self.gather_once(shards, needs_whole_objects).await?.0)
    }

    async fn gather_once(
        &self,
        shards: &Shards,
        needs_whole_objects: bool,
    ) -> Result<(Gathered, bool), Failure> {
        let mut snapshot = self.snapshot()?;
        let (filter, question) = (self.filter(&snapshot)?, self.question(&snapshot));
        // This is read first, so that a member which joins meanwhile is either offered or counted.
        let unknown_members = self.backend.unknown_members(&self.selection.members);
        let request = Open { question: question.clone(), needs_whole_objects };
        let peers = shards.mirror.peers_for(&self.selection.members);
        let (mut parts, mut positions, mut offers) = (Vec::new(), Vec::new(), Offers::new());
        for (part, opened) in
            join_all(peers.into_iter().map(|peer| open(peer, &request))).await.into_iter().flatten()
        {
            for offer in opened.offers {
                offers.entry(Arc::clone(&offer.member)).or_default().1.push((parts.len(), offer));
            }
            positions.push((part.peer.id, opened.version));
            parts.push(part);
        }
        for member in self.backend.members(&self.selection.members) {
            offers.entry(member.name().into()).or_default().0 = true;
        }

        let resource = self.options.target.resource.clone();
        let candidate = |(part, offer): &(usize, Offer)| Candidate {
            peer: parts[*part].peer.id,
            freshness: offer.freshness,
            progress: offer.progress,
        };
        let members = offers.iter().map(|(member, (is_known, all))| {
            (member, *is_known, all.iter().map(candidate).collect())
        });
        let (choices, epoch, has_lost) = shards.sources.choose(&resource, members);

        let mut coverage = Coverage::assess(&snapshot, &[], &filter, needs_whole_objects);
        let catalog = std::mem::take(&mut snapshot.holdings);
        let (mut members, mut maybe_skipped) = (Vec::new(), None);
        for ((member, (_, all)), choice) in offers.into_iter().zip(choices) {
            match choice {
                Choice::Gone => continue,
                Choice::Missing(cause) => coverage.add_missing(&member, cause),
                Choice::From(peer) => {
                    let chosen = all.into_iter().find(|(part, _)| parts[*part].peer.id == peer);
                    let Some((
                        part,
                        Offer { coverage: Some(own), copies, maybe_skipped: skipped, .. },
                    )) = chosen
                    else {
                        continue;
                    };
                    coverage.merge(own);
                    maybe_skipped = maybe_skipped.or(skipped);
                    snapshot.remote_copies.extend(std::iter::repeat_n(Arc::clone(&member), copies));
                    members.push(Placed { part, index: parts[part].members.len() });
                    parts[part].members.push(Arc::clone(&member));
                }
            }
            let known = catalog
                .binary_search_by(|own| own.cluster.cmp(&member))
                .map(|at| catalog[at].clone());
            snapshot.holdings.push(known.unwrap_or_else(|_| MemberSnapshot {
                cluster: member,
                ..MemberSnapshot::default()
            }));
        }
        self.add_fleet_findings(&mut coverage, &snapshot);
        coverage.unknown_members = coverage.unknown_members.or(unknown_members);
        let gathered = Gathered {
            question,
            selection: self.selection.clone(),
            snapshot: Arc::new(snapshot),
            coverage,
            maybe_skipped,
            point: Point { resource, epoch, positions },
            parts,
            members,
            counts: Vec::new(),
        };
        Ok((gathered, has_lost))
    }

    fn question(&self, snapshot: &Snapshot) -> Question {
        Question {
            selection: self.selection.forward(),
            resource: snapshot.resource.clone(),
            definition: self.definition(snapshot, &snapshot.resource),
            shape: self.options.shape,
            command: self.options.command,
            is_get: self.verb == Verb::Get,
            user: self.user.clone(),
        }
    }
}

/// `None` if the replica fails, so that its members are read from their other copies.
async fn open(peer: Arc<Peer>, request: &Open) -> Option<(Part, Opened)> {
    let opening = async {
        let mut answer = peer.call(protocol::OPEN, request).await?;
        Ok::<(Opened, _), CallError>((answer.json().await?, answer))
    };
    let (opened, answer) = timeout(OPEN_TIMEOUT, opening).await.ok()?.ok()?;
    // Another process may have taken the address.
    (opened.peer == peer.id).then(|| {
        (Part { peer, id: opened.id, members: Vec::new(), _answer: Mutex::new(answer) }, opened)
    })
}
