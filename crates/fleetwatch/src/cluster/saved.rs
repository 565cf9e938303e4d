//! The file of one member: which cluster it was, and what that served.

use std::{
    collections::BTreeMap,
    hash::BuildHasher,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};

use super::{Discovery, RunningMember, state::MemberState};
use crate::{
    ResourceInfo,
    state_dir::{Editor, FileName, damaged},
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SavedMember {
    name: String,
    /// As [`RunningMember::identity`].
    cluster: String,
    /// Whether `cluster` is a UID.
    is_uid: bool,
    kubernetes_version: Option<String>,
    resources: Vec<ResourceInfo>,
    notes: BTreeMap<String, String>,
}

pub(super) fn file_name(member: &str) -> FileName {
    FileName::Member(FileName::id(member.as_bytes()))
}

/// Lets the member's caches start from their files, though it may be down.
pub(super) async fn restore(core: &Arc<RunningMember>) -> Option<()> {
    let (folder, name) = (core.host.context.folder.as_ref()?, Arc::clone(&core.name));
    let reading = folder.restore(file_name(&core.name), move |_, mut file| {
        let saved: SavedMember = file.json()?;
        if saved.name == *name { Ok((saved, Vec::new())) } else { Err(damaged()) }
    });
    let SavedMember { cluster, is_uid, kubernetes_version, resources, notes, .. } = reading.await?;
    if is_uid || cluster == core.identity(&core.state.lock()) {
        let discovery = Discovery::saved(resources, kubernetes_version);
        core.restore(is_uid.then(|| cluster.into()), discovery, notes);
        core.saved_digest.store(digest(core, &core.state.lock()), Relaxed);
    }
    Some(())
}

/// Changes whenever the member's file would.
fn digest(core: &RunningMember, state: &MemberState) -> u64 {
    let served = state
        .discovery
        .as_ref()
        .map(|own| (own.kubernetes_version(), Vec::from_iter(own.versions())));
    FixedState::default().hash_one((core.identity(state), served, &state.notes))
}

impl SavedMember {
    /// What there is to write, if anything. The discovery of a server that is starting lacks much.
    pub(super) fn unsaved(core: &RunningMember) -> Option<Self> {
        let state = &*core.state.lock();
        let discovery = state.discovery.as_ref().filter(|own| !own.is_server_starting())?;
        let digest = digest(core, state);
        if core.saved_digest.swap(digest, Relaxed) == digest {
            return None;
        }
        Some(Self {
            name: core.name.to_string(),
            cluster: core.identity(state),
            is_uid: core.health().cluster_id().is_some(),
            kubernetes_version: discovery.kubernetes_version().map(str::to_owned),
            resources: discovery.versions().cloned().collect(),
            notes: state.notes.clone(),
        })
    }

    /// Returns the size of the file.
    pub(super) fn write(&self, core: &RunningMember, folder: &Editor<'_>) -> io::Result<u64> {
        let written =
            folder.write(file_name(&self.name), |file| file.json(self).map(|()| Vec::new()));
        written.inspect_err(|_| core.saved_digest.store(0, Relaxed))
    }
}
