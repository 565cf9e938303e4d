//! The gateway's own list of its members, which clients read as `memberclusters`.

mod record;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use fleetwatch::{ClusterRegistry, InformerManager};
use futures::{FutureExt, StreamExt, stream::BoxStream};
use tokio::sync::watch;

pub(crate) use self::record::{API_VERSION, GROUP, KIND, PLURAL, Record, Summary, VERSION};
use crate::{backend::Backend, resource::ResourceKey, version::Version};

/// How many changes a watch can be behind.
const MAX_CHANGES: usize = 4096;

#[derive(Debug)]
pub(crate) struct Roster {
    pub(crate) version: Version,
    pub(crate) members: BTreeMap<String, Arc<Record>>,
    /// Every change after `floor`, the oldest first.
    changes: VecDeque<Change>,
    floor: Version,
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) version: Version,
    /// The member before it, and after it.
    pub(crate) sides: [Option<Arc<Record>>; 2],
}

/// Whether a request for this resource is about the roster. A member that is itself a hub can have
/// its own MemberClusters cached, and then those are meant.
pub(crate) fn answers(backend: &dyn Backend, key: &ResourceKey) -> bool {
    (key.resource.group(), &*key.version, key.resource.plural()) == (GROUP, VERSION, PLURAL)
        && !backend.resources(None).iter().any(|info| key.names(info))
}

/// A roster of the present members, and the task that keeps it current. `changes` yields the names
/// of the members to look at, beginning with all of them.
pub(crate) fn follow(
    registry: ClusterRegistry,
    mut changes: BoxStream<'static, BTreeSet<String>>,
    summarize: impl Fn(&InformerManager) -> Summary,
) -> (watch::Receiver<Roster>, impl Future<Output = ()>) {
    let version = Version::first();
    let empty =
        Roster { version, members: BTreeMap::new(), changes: VecDeque::new(), floor: version };
    let (sender, receiver) = watch::channel(empty);
    let update = move |name: &str| {
        let member = registry.get(name);
        // A registry that stops has no members any more, and yet none of them has left.
        if !registry.is_stopped() {
            let old = sender.borrow().members.get(name).cloned();
            let new = member.map(|member| Record::of(&member, summarize(&member), old.as_deref()));
            sender.send_if_modified(|roster| roster.set(name, new));
        }
    };
    let present = changes.next().now_or_never().flatten();
    present.iter().flatten().for_each(|name| update(name));
    let task = async move {
        while let Some(names) = changes.next().await {
            for name in &names {
                update(name);
                tokio::task::coop::consume_budget().await;
            }
        }
    };
    (receiver, task)
}

impl Roster {
    /// The changes after `version`, unless some of them are gone or it is not from this roster.
    pub(crate) fn after(&self, version: Version) -> Option<Vec<Change>> {
        let first = self.changes.partition_point(|change| change.version <= version);
        (version >= self.floor && self.version.descends_from(version))
            .then(|| self.changes.range(first..).cloned().collect())
    }

    /// Returns whether that is a change.
    fn set(&mut self, name: &str, new: Option<Record>) -> bool {
        if self.members.get(name).map(|old| &**old) == new.as_ref() {
            return false;
        }
        let version = self.version.advance();
        let new = new.map(|record| Arc::new(record.at(version)));
        let old = match &new {
            Some(new) => self.members.insert(name.to_owned(), Arc::clone(new)),
            None => self.members.remove(name),
        };
        self.changes.push_back(Change { version, sides: [old, new] });
        if self.changes.len() > MAX_CHANGES {
            self.floor = self.changes.pop_front().map_or(version, |oldest| oldest.version);
        }
        true
    }
}
