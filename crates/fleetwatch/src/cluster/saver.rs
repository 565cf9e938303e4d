//! When the members and their caches are saved, and their files removed.

use std::{collections::HashSet, io, sync::Arc, time::Duration};

use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    Core,
    saved::{self, SavedMember},
};
use crate::{
    informer::{Cache, CacheFile, Host, Membership, Unsaved},
    state_dir::{Editor, FileName, Folder},
};

/// A round of saving is followed by a pause in which its bytes would be written at this rate.
const BYTES_PER_SECOND: u64 = 2 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// Once the members are known, a program has this long to ask for the caches that it had before.
const CLAIM_TIME: Duration = Duration::from_secs(10);

/// Saves the caches of `members` in the background, if the host has a state folder.
pub(crate) fn start(host: &Arc<Host>, members: impl Fn() -> Vec<Arc<Core>> + Send + 'static) {
    let (Some(folder), fleet) = (host.context.folder.clone(), Arc::clone(host)) else { return };
    host.tasks.spawn(async move {
        let (mut due, mut known_since) = (Instant::now(), None);
        loop {
            sleep(SHORTEST_PAUSE).await;
            let (is_known, now) = (matches!(fleet.membership(), Membership::Known), Instant::now());
            known_since = is_known.then(|| known_since.unwrap_or(now - SHORTEST_PAUSE));
            let round = Round {
                members: members(),
                saves_changes: now >= due,
                sweeps_inherited: known_since.is_some_and(|since| now >= since + CLAIM_TIME),
            };
            let (folder, fleet, saves_changes) =
                (Arc::clone(&folder), Arc::clone(&fleet), round.saves_changes);
            let written =
                spawn_blocking(move || round.run(&folder, &fleet)).await.unwrap_or_default();
            if saves_changes {
                due = Instant::now()
                    + LONGEST_PAUSE.min(Duration::from_secs(written / BYTES_PER_SECOND));
            }
        }
    });
}

/// Takes what is unsaved now, so call it before the members are stopped. The future writes that,
/// and unlocks the folder. It removes nothing, since a program may drop its informers first.
pub(crate) fn finish(host: &Host, members: &[Arc<Core>]) -> impl Future<Output = ()> + use<> {
    let folder = host.context.folder.clone().filter(|_| !host.tasks.is_cancelled());
    let job = folder.map(|folder| {
        let changes: Vec<_> =
            members.iter().flat_map(|core| changes(core, &folder, true)).collect();
        move || {
            let Some(editor) = folder.edit() else { return };
            write(changes, &editor);
            editor.close();
        }
    });
    let runtime = job.is_some().then(|| host.tasks.runtime());
    async move {
        if let Some((runtime, job)) = runtime.zip(job) {
            let _ = runtime.spawn_blocking(job).await;
        }
    }
}

struct Round {
    members: Vec<Arc<Core>>,
    /// If not, only the caches that have no file are saved.
    saves_changes: bool,
    sweeps_inherited: bool,
}

enum Change {
    Member(Arc<Core>, SavedMember),
    Cache(Unsaved),
}

impl Round {
    /// Returns how many bytes it wrote. It blocks, and holds the objects of one cache at a time.
    fn run(self, folder: &Folder, host: &Host) -> u64 {
        let Some(editor) = folder.edit() else { return 0 };
        let mut wanted = HashSet::<FileName>::new();
        for core in &self.members {
            wanted.insert(saved::file_name(&core.name));
            wanted.extend(caches(core).iter().map(|(file, _)| file.name));
        }
        // A stop takes every cache away, and none of them is gone.
        if !host.tasks.is_cancelled() {
            editor.sweep(&wanted, self.sweeps_inherited);
        }
        write(
            self.members.iter().flat_map(|core| changes(core, folder, self.saves_changes)),
            &editor,
        )
    }
}

fn caches(core: &Core) -> Vec<(CacheFile, Arc<Cache>)> {
    let state = core.state.lock();
    let (cluster, caches) = (core.identity(&state), Vec::from_iter(state.caches.iter().cloned()));
    drop(state);
    caches
        .into_iter()
        .filter_map(|cache| Some((CacheFile::of(cache.spec(), &cluster)?, cache)))
        .collect()
}

fn changes(core: &Arc<Core>, folder: &Folder, all: bool) -> impl Iterator<Item = Change> {
    let member = SavedMember::unsaved(core).map(|saved| Change::Member(Arc::clone(core), saved));
    let due =
        caches(core).into_iter().filter(move |(file, _)| all || !folder.is_current(file.name));
    member
        .into_iter()
        .chain(due.filter_map(|(file, cache)| file.unsaved(&cache, folder)).map(Change::Cache))
}

/// Goes on after a failure, since a smaller file may still fit. Returns how many bytes it wrote.
fn write(changes: impl IntoIterator<Item = Change>, editor: &Editor<'_>) -> u64 {
    let outcomes = changes.into_iter().map(|change| match change {
        Change::Member(core, saved) => saved.write(&core, editor),
        Change::Cache(cache) => cache.write(editor),
    });
    let outcomes: Vec<io::Result<u64>> = outcomes.collect();
    let written = outcomes.iter().flatten().sum();
    if !outcomes.is_empty() {
        editor.report(outcomes.into_iter().find_map(Result::err));
    }
    written
}
