//! A change of a member's labels. To a watch that selects by them, each of the member's objects
//! comes or goes. So each gets a version, from which a watch that is cut off can resume.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{Change, Entry, Store};
use crate::{members::Labels, resource::ResourceKey};

/// Only the store's one writer may call this, since it reads the store and then writes it.
pub(super) fn relabel(store: &RwLock<Store>, cluster: &str, labels: Labels) {
    let (mut version, cluster, labels, trees) = {
        let store = store.read();
        let known = store.members.get_key_value(cluster).filter(|(_, own)| *own.labels != labels);
        let Some((cluster, member)) = known else { return };
        let labels = [Arc::clone(&member.labels), Arc::new(labels)];
        (store.version, Arc::clone(cluster), labels, member.trees.clone())
    };
    let entries = trees.iter().map(|(resource, tree)| {
        let objects = tree.iter(tree.range(None, None)).map(|(_, stored)| stored.object.clone());
        let changes = objects.map(|own| (version.advance(), Change::Relabelled(own))).collect();
        let (cluster, labels) = (Arc::clone(&cluster), labels.clone());
        (
            ResourceKey::of(resource),
            Entry { cluster, labels, changes, breaks: Vec::new(), last: version },
        )
    });
    let (entries, [_, after]) = (Vec::from_iter(entries), &labels);

    let mut store = store.write();
    store.version = version;
    store.members.entry(cluster.clone()).or_default().labels = Arc::clone(after);
    entries.into_iter().for_each(|(resource, entry)| store.log.push(resource, entry, true));
}
