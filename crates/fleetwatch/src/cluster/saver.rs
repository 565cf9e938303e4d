//! When the members and their caches are saved, and their files removed.

use std::{
    collections::HashSet,
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    RunningMember,
    saved::{self, SavedMember},
};
use crate::{
    informer::{Cache, CacheFile, Host, Membership, Unsaved},
    state_dir::{Editor, FileName, Folder},
};

/// After a round, changes are not saved again for as long as its bytes would take at this rate.
/// That limits the load on the disk.
const BYTES_PER_SECOND: u64 = 2 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// Once the members are known, a program has this long to ask again for the caches that it had
/// before. Then the files that nobody has asked for are removed.
const REUSE_TIME: Duration = Duration::from_secs(10);

/// Saves the caches of `members` in the background, if the host has a state folder.
pub(crate) fn start(
    host: &Arc<Host>,
    members: impl Fn() -> Vec<Arc<RunningMember>> + Send + 'static,
) {
    let (Some(folder), fleet) = (host.context.folder.clone(), Arc::clone(host)) else { return };
    host.tasks.spawn(async move {
        let (mut due, mut known_since) = (Instant::now(), None);
        loop {
            sleep(SHORTEST_PAUSE).await;
            let (is_known, now) = (matches!(fleet.membership(), Membership::Known), Instant::now());
            known_since = is_known.then(|| known_since.unwrap_or(now - SHORTEST_PAUSE));
            let round = SaveRound {
                members: members(),
                saves_changes: now >= due,
                sweeps_inherited: known_since.is_some_and(|since| now >= since + REUSE_TIME),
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

/// Saves the members for the last time. It takes its snapshots at once, so call it before they are
/// stopped. The future writes the snapshots and unlocks the folder. It removes no file, because a
/// program may drop its informers before it stops.
pub(crate) fn finish(
    host: &Host,
    members: &[Arc<RunningMember>],
) -> impl Future<Output = ()> + use<> {
    let folder = host.context.folder.clone().filter(|_| !host.tasks.is_cancelled());
    let job = folder.map(|folder| {
        let changes: Vec<_> = members
            .iter()
            .flat_map(|running| MemberFiles::of(running).unsaved(&folder, true))
            .collect();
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

struct SaveRound {
    members: Vec<Arc<RunningMember>>,
    /// Whether caches that have changed are saved again. Caches that have no file yet are always
    /// saved.
    saves_changes: bool,
    /// Whether unused files of an earlier process are removed too.
    sweeps_inherited: bool,
}

enum UnsavedFile {
    Member(Arc<RunningMember>, SavedMember),
    Cache(Unsaved),
}

impl SaveRound {
    /// Returns how many bytes it wrote. It blocks, and holds the objects of one cache at a time.
    fn run(self, folder: &Folder, host: &Host) -> u64 {
        let Some(editor) = folder.edit() else { return 0 };
        let members = Vec::from_iter(self.members.iter().map(MemberFiles::of));
        let wanted: HashSet<FileName> = members.iter().flat_map(MemberFiles::names).collect();
        // A stop takes every cache away from its member, but their files are still wanted.
        if !host.tasks.is_cancelled() {
            editor.sweep(&wanted, self.sweeps_inherited);
        }
        let unsaved =
            members.into_iter().flat_map(|files| files.unsaved(folder, self.saves_changes));
        write(unsaved, &editor)
    }
}

/// The files that a member and its caches should have.
struct MemberFiles<'a> {
    running: &'a Arc<RunningMember>,
    /// The references are weak, so that a long round neither keeps nor saves a cache that has ended.
    caches: Vec<(CacheFile, Weak<Cache>)>,
}

impl<'a> MemberFiles<'a> {
    fn of(running: &'a Arc<RunningMember>) -> Self {
        let state = running.state.lock();
        let (cluster, all) =
            (running.identity(&state), Vec::from_iter(state.caches.iter().cloned()));
        drop(state);
        let file = |cache: Arc<Cache>| {
            Some((CacheFile::of(cache.spec(), &cluster)?, Arc::downgrade(&cache)))
        };
        Self { running, caches: all.into_iter().filter_map(file).collect() }
    }

    fn names(&self) -> impl Iterator<Item = FileName> {
        self.caches.iter().map(|(file, _)| file.name).chain([saved::file_name(&self.running.name)])
    }

    /// The files that need writing. Without `saves_changes`, a cache that has a file is left out.
    fn unsaved(self, folder: &Folder, saves_changes: bool) -> impl Iterator<Item = UnsavedFile> {
        let member = SavedMember::unsaved(self.running)
            .map(|saved| UnsavedFile::Member(Arc::clone(self.running), saved));
        let caches = (self.caches.into_iter())
            .filter(move |(file, _)| saves_changes || !folder.is_current(file.name))
            .filter_map(|(file, cache)| file.unsaved(&cache.upgrade()?, folder));
        member.into_iter().chain(caches.map(UnsavedFile::Cache))
    }
}

/// Goes on after a failure, since a smaller file may still fit. Returns how many bytes it wrote.
fn write(changes: impl IntoIterator<Item = UnsavedFile>, editor: &Editor<'_>) -> u64 {
    let outcomes = changes.into_iter().map(|change| match change {
        UnsavedFile::Member(running, saved) => saved.write(&running, editor),
        UnsavedFile::Cache(cache) => cache.write(editor),
    });
    let outcomes: Vec<io::Result<u64>> = outcomes.collect();
    let written = outcomes.iter().flatten().sum();
    if !outcomes.is_empty() {
        editor.report(outcomes.into_iter().find_map(Result::err));
    }
    written
}
