//! The source of members that reads kubeconfig files and follows their edits.

mod context_set;
mod file;
mod input;
mod scan;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, time::Duration};

use globset::{Glob, GlobMatcher};

use self::{
    context_set::Candidate,
    input::Input,
    scan::{Findings, Scanner},
};
use crate::{
    ClusterRegistry, Error, Member, Source,
    connect::{blocking, kubeconfig::default_files},
};

/// Files are polled, because change notifications miss network file systems, bind mounts and
/// links that are swapped further up the path.
const POLL: Duration = Duration::from_secs(1);
/// How long a changed file must stay as it is before it is read.
const SETTLE: Duration = Duration::from_millis(250);

/// Kubeconfig files as a source of members: one member for each context.
///
/// ```no_run
/// # fn example(registry: &fleetwatch::ClusterRegistry) -> Result<(), fleetwatch::Error> {
/// use fleetwatch::Kubeconfigs;
///
/// Kubeconfigs::from_env().contexts("prod-*")?.feed(registry);
/// # Ok(()) }
/// ```
///
/// The files have [`Trust::local`](crate::Trust::local): they may name other files and run plugins.
///
/// # Names
///
/// A member's name never depends on other files. Characters that a label value cannot hold become
/// `-`, and a name of over 63 characters is cut and given a hash. Of two contexts with one name,
/// the one that was there first keeps it, and the clash is among the registry's problems.
///
/// # Edits
///
/// An edit takes effect within two seconds, whether the file is rewritten, renamed over or swapped
/// by a symbolic link. A file that is missing, broken or half-written keeps its last good members,
/// and is among the registry's problems. A context that has never been usable is a member whose
/// caches are unavailable, and say why.
///
/// # Cancellation and drop
///
/// Nothing is read before [`feed`](Self::feed). From then on the registry owns the work, which ends
/// when the registry stops or is dropped.
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is read until `feed` is called"]
pub struct Kubeconfigs {
    inputs: Vec<Input>,
    globs: Vec<GlobMatcher>,
}

impl Kubeconfigs {
    /// No files yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The files that kubectl reads: those that `$KUBECONFIG` lists, or else `~/.kube/config`.
    ///
    /// A pod's own cluster is not among them; [`Connection::infer`](crate::Connection::infer) finds it.
    pub fn from_env() -> Self {
        Self::new().merged(default_files())
    }

    /// Adds files that are merged as those of `$KUBECONFIG` are: the first to define a context, a
    /// cluster or a user wins, and a file that does not exist is passed over. Members are named
    /// after their contexts.
    pub fn merged(mut self, files: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.inputs.push(Input::Merged(files.into_iter().map(Into::into).collect()));
        self
    }

    /// Adds a file, whose members are named after its contexts, or a directory.
    ///
    /// Each file in a directory is read by itself, as if [`named`](Self::named) after its stem.
    /// Hidden files, editors' backups and files that are plainly something else are passed over.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.push(Input::Path(path.into()));
        self
    }

    /// Adds a file whose member is called `name`, or `name.CONTEXT` if it has several contexts.
    pub fn named(mut self, name: impl Into<String>, file: impl Into<PathBuf>) -> Self {
        self.inputs.push(Input::Named(name.into(), file.into()));
        self
    }

    /// Takes only the contexts that match `glob`, or the glob of another call.
    ///
    /// The glob is for the context's name as the file has it. `*` also matches `/`.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidInput`](crate::Reason::InvalidInput) if the glob is malformed.
    pub fn contexts(mut self, glob: &str) -> Result<Self, Error> {
        let parsed = Glob::new(glob).map_err(|error| {
            Error::invalid_input(format!("{glob:?} is not a glob for contexts: {}", error.kind()))
        })?;
        self.globs.push(parsed.compile_matcher());
        Ok(self)
    }

    /// Keeps `registry` supplied with the members, for as long as it runs.
    ///
    /// It returns at once. A wait for sync that begins afterwards first awaits the first reading.
    /// What cannot be read is among the registry's [problems](ClusterRegistry::problems).
    ///
    /// # Panics
    ///
    /// If there is no tokio runtime, neither here nor where the registry was made.
    pub fn feed(self, registry: &ClusterRegistry) {
        let scanner = Scanner::new(self);
        registry.feed("kubeconfigs", |source: Source| async move {
            if let Err(error) = follow(scanner, &source).await {
                source.set_problems(vec![error.during("kubeconfigs are no longer followed")]);
                source.mark_loaded();
            }
        });
    }
}

async fn follow(mut scanner: Scanner, source: &Source) -> Result<(), Error> {
    loop {
        let findings;
        (findings, scanner) = blocking(move || (scanner.scan(), scanner)).await?;
        if let Some(Findings { candidates, problems }) = findings {
            source.replace(candidates.into_iter().map(member));
            source.report(problems, |problem| problem.reason() != crate::Reason::InvalidInput);
            source.mark_loaded();
        }
        tokio::time::sleep(if scanner.is_settling() { SETTLE } else { POLL }).await;
    }
}

fn member(Candidate { name, origin, connection, namespace }: Candidate) -> Member {
    let member = Member::new(name, connection).origin(origin);
    match namespace {
        Some(namespace) => member.fallback_namespace(namespace),
        None => member,
    }
}
