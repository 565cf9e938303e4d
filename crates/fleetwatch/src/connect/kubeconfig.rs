//! Reads kubeconfigs as kubectl does, except that a broken entry spoils only the contexts that use it.

mod resolve;
mod schema;

use std::{
    collections::{BTreeMap, btree_map},
    env, io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use kube::config::{AuthInfo, Cluster, Context};
use serde_saphyr::DuplicateKeyPolicy;

pub(super) use self::schema::EXEC_EXTENSION;
use self::schema::{Document, List, Named};
use super::{
    invalid,
    text::{MAX_BYTES, TOO_LARGE, read_limited},
    yaml,
};
use crate::Error;

/// One file, or several merged. Clones share their entries.
#[derive(Clone, Default)]
pub(crate) struct Kubeconfig {
    /// Empty for text that came from no file.
    files: Vec<Arc<Path>>,
    current_context: Option<String>,
    clusters: Entries<Cluster>,
    users: Entries<AuthInfo>,
    contexts: Entries<Context>,
    looks_whole: bool,
}

type Entries<T> = BTreeMap<String, Arc<Entry<T>>>;

struct Entry<T> {
    file: Option<Arc<Path>>,
    /// The error names the field at fault.
    value: Result<T, String>,
}

impl Kubeconfig {
    /// `file` is where the bytes came from, for messages and relative paths.
    pub(crate) fn parse(bytes: &[u8], file: Option<&Path>) -> Result<Self, Error> {
        let file: Option<Arc<Path>> = file.map(Arc::from);
        let refuse = |fault: &str| match &file {
            Some(file) => {
                invalid(format!("{} cannot be read as a kubeconfig: {fault}", file.display()))
            }
            None => invalid(format!("the kubeconfig cannot be read: {fault}")),
        };
        if bytes.len() > MAX_BYTES {
            return Err(refuse(TOO_LARGE));
        }
        // As in kubectl, the last of two equal keys wins, and only the first document counts.
        let first = yaml::documents(bytes, DuplicateKeyPolicy::LastWins, 1).pop().transpose();
        let document: Document = first.map_err(|fault| refuse(&fault))?.unwrap_or_default();
        if document.kind.as_ref().is_some_and(|kind| !kind.is_empty() && kind != "Config") {
            return Err(refuse("its kind is not Config"));
        }
        let lists = [&document.clusters, &document.users, &document.contexts];
        let is_even = lists.iter().all(|list| list.is_some() == document.contexts.is_some());
        Ok(Self {
            looks_whole: document.kind.is_some() && is_even,
            current_context: document.current_context.filter(|name| !name.is_empty()),
            clusters: entries(document.clusters, &file, |named| schema::typed(named.cluster)),
            users: entries(document.users, &file, |named| schema::typed(named.user)),
            contexts: entries(document.contexts, &file, |named| schema::context(named.context)),
            files: file.into_iter().collect(),
        })
    }

    /// Reads a file, which must exist. This blocks.
    pub(crate) fn read(file: &Path) -> Result<Self, Error> {
        Self::parse(&read_limited(file).map_err(|error| unreadable(file, &error))?, Some(file))
    }

    /// Reads those of `files` that exist, as kubectl reads `$KUBECONFIG`. This blocks.
    pub(crate) fn read_merged(files: &[PathBuf]) -> Result<Self, Error> {
        let mut merged = Self::default();
        for file in files {
            match read_limited(file) {
                Ok(bytes) => merged.merge(&Self::parse(&bytes, Some(file))?),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(unreadable(file, &error)),
            }
        }
        Ok(merged)
    }

    /// Adds what `later` defines and this does not. Entries are taken whole.
    pub(crate) fn merge(&mut self, later: &Self) {
        fn fill<T>(entries: &mut Entries<T>, later: &Entries<T>) {
            for (name, entry) in later {
                entries.entry(name.clone()).or_insert_with(|| entry.clone());
            }
        }
        self.files.extend(later.files.iter().cloned());
        self.current_context =
            self.current_context.take().or_else(|| later.current_context.clone());
        fill(&mut self.clusters, &later.clusters);
        fill(&mut self.users, &later.users);
        fill(&mut self.contexts, &later.contexts);
    }

    /// The names of the contexts, in order.
    pub(crate) fn contexts(&self) -> impl ExactSizeIterator<Item = &str> {
        self.contexts.keys().map(String::as_str)
    }

    /// Whether the file has a `kind`, and either all three lists or none. That is true of a file
    /// that a tool has emptied on purpose, and hardly ever of one that is half-written.
    pub(crate) fn looks_whole(&self) -> bool {
        self.looks_whole
    }

    /// Names a context and its file, for people.
    pub(crate) fn origin(&self, context: &str) -> String {
        match self.contexts.get(context).and_then(|entry| entry.file.as_ref()) {
            Some(file) => format!("context {context:?} of {}", file.display()),
            None => format!("context {context:?}"),
        }
    }

    /// The context that was asked for, else the current one, else the only one.
    pub(crate) fn choose<'a>(&'a self, wanted: Option<&'a str>) -> Result<&'a str, Error> {
        let subject =
            if self.files.is_empty() { "the kubeconfig".to_owned() } else { list(&self.files) };
        let known = || sample(self.contexts());
        let named = wanted.filter(|name| !name.is_empty()).or(self.current_context.as_deref());
        match (named, self.contexts().next()) {
            (_, None) => Err(invalid(format!("{subject} has no contexts"))),
            (Some(name), _) if self.contexts.contains_key(name) => Ok(name),
            (Some(name), _) => {
                Err(invalid(format!("{subject} has no context {name:?}; it has {}", known())))
            }
            (None, Some(only)) if self.contexts.len() == 1 => Ok(only),
            (None, _) => {
                Err(invalid(format!("{subject} has no current-context; choose one of {}", known())))
            }
        }
    }
}

fn entries<T>(
    list: Option<List>,
    file: &Option<Arc<Path>>,
    body: impl Fn(Named) -> Result<T, String>,
) -> Entries<T> {
    let mut entries = Entries::new();
    for mut named in list.flatten().into_iter().flatten().flatten() {
        let entry = |value| Arc::new(Entry { file: file.clone(), value });
        match entries.entry(named.name.take().unwrap_or_default()) {
            btree_map::Entry::Vacant(place) => {
                place.insert(entry(body(named)));
            }
            btree_map::Entry::Occupied(mut place) => {
                place.insert(entry(Err("the name is defined twice".to_owned())));
            }
        }
    }
    entries
}

impl<T> Entry<T> {
    /// Makes a path absolute, from the directory of the file that names it.
    fn locate(&self, path: &str) -> PathBuf {
        let file = self.file.as_deref().and_then(|file| std::path::absolute(file).ok());
        let Some(directory) =
            file.as_deref().and_then(Path::parent).filter(|_| Path::new(path).is_relative())
        else {
            return path.into();
        };
        // kubectl resolves `..` in the text, without following symbolic links.
        let mut located = PathBuf::new();
        for part in directory.join(path).components() {
            match part {
                Component::ParentDir => _ = located.pop(),
                part => located.push(part),
            }
        }
        located
    }
}

/// The files that kubectl reads when none is named.
pub(crate) fn default_files() -> Vec<PathBuf> {
    let Some(listed) = env::var_os("KUBECONFIG").filter(|listed| !listed.is_empty()) else {
        return env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect();
    };
    let mut files = Vec::new();
    for file in env::split_paths(&listed) {
        if !file.as_os_str().is_empty() && !files.contains(&file) {
            files.push(file);
        }
    }
    files
}

pub(crate) fn unreadable(file: &Path, error: &io::Error) -> Error {
    invalid(format!("cannot read {}: {error}", file.display()))
}

/// The error for `default_files` that define no context.
pub(crate) fn nothing_in(files: &[PathBuf]) -> Error {
    let searched =
        if files.is_empty() { "$KUBECONFIG or ~/.kube/config".to_owned() } else { list(files) };
    invalid(format!(
        "found no kubeconfig with a context in {searched}; name one, or set $KUBECONFIG"
    ))
}

fn list(files: &[impl AsRef<Path>]) -> String {
    files.iter().map(|file| file.as_ref().display().to_string()).collect::<Vec<_>>().join(", ")
}

/// The first few of some names, quoted.
pub(crate) fn sample<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 10;
    let more = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
