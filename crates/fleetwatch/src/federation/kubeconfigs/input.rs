//! What the user named: a file, a directory or a list. All of this blocks.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    context_set::ContextSet,
    file::{File, Progress, Role},
};
use crate::{
    Error, Reason,
    connect::kubeconfig::{Kubeconfig, nothing_in, unreadable},
};

/// What editors, package managers and kubectl leave beside a file.
const LEFTOVERS: [&str; 8] = ["~", "#", ".bak", ".lock", ".old", ".orig", ".swp", ".tmp"];

#[derive(Clone, Debug)]
pub(super) enum Input {
    Path(PathBuf),
    Named(String, PathBuf),
    Merged(Vec<PathBuf>),
}

/// An input, and what has been read from it.
pub(super) enum WatchedInput {
    /// It may still turn out to be a directory.
    Path(Group),
    Files(Group),
    Directory(Directory),
}

/// Files that make up one kubeconfig.
pub(super) struct Group {
    files: Vec<File>,
    pub(super) context_set: ContextSet,
}

pub(super) struct Directory {
    path: PathBuf,
    groups: BTreeMap<PathBuf, Group>,
    problem: Option<Error>,
}

impl WatchedInput {
    pub(super) fn new(input: Input) -> Self {
        match input {
            Input::Path(path) => Self::Path(Group::new(None, [path], Role::Required)),
            Input::Named(name, path) => Self::Files(Group::new(Some(name), [path], Role::Required)),
            Input::Merged(paths) => Self::Files(Group::new(None, paths, Role::Listed)),
        }
    }

    pub(super) fn look(&mut self, is_first: bool) -> Progress {
        if let Self::Path(group) = self
            && let Some(path) = group.files.iter().map(File::path).find(|path| path.is_dir())
        {
            *self = Self::Directory(Directory {
                path: path.into(),
                groups: BTreeMap::new(),
                problem: None,
            });
        }
        match self {
            Self::Path(group) | Self::Files(group) => group.look(is_first),
            Self::Directory(directory) => directory.look(is_first),
        }
    }

    pub(super) fn groups(&self) -> Vec<&Group> {
        match self {
            Self::Path(group) | Self::Files(group) => vec![group],
            Self::Directory(directory) => directory.groups.values().collect(),
        }
    }

    pub(super) fn problems(&self) -> Vec<Error> {
        let mut problems: Vec<_> = self.groups().into_iter().flat_map(Group::problems).collect();
        if let Self::Directory(directory) = self {
            problems.extend(directory.problem.clone());
        }
        let is_empty =
            self.groups().iter().all(|group| group.context_set.contexts().next().is_none());
        if is_empty && problems.is_empty() {
            problems.push(match self {
                Self::Directory(Directory { path, .. }) => {
                    invalid(format!("the directory {} holds no kubeconfig", path.display()))
                }
                Self::Path(group) | Self::Files(group) => nothing_in(
                    &group.files.iter().map(|file| file.path().into()).collect::<Vec<_>>(),
                ),
            });
        }
        problems
    }
}

impl Group {
    fn new(prefix: Option<String>, paths: impl IntoIterator<Item = PathBuf>, role: Role) -> Self {
        let files = paths.into_iter().map(|path| File::new(path, role)).collect();
        Self { files, context_set: ContextSet::new(prefix) }
    }

    fn look(&mut self, is_first: bool) -> Progress {
        let progress =
            self.files.iter_mut().map(|file| file.look(is_first)).max().unwrap_or_default();
        if progress == Progress::Read {
            let mut merged = Kubeconfig::default();
            self.files.iter().filter_map(File::good).for_each(|file| merged.merge(file));
            self.context_set.update(&merged);
        }
        progress
    }

    fn problems(&self) -> impl Iterator<Item = Error> {
        let files = self.files.iter().filter_map(|file| {
            // In a list, a file may well hold nothing but users.
            let is_empty = file.role() != Role::Listed
                && file.good().is_some_and(|good| good.contexts().len() == 0);
            let empty = || invalid(format!("{} has no contexts", file.path().display()));
            file.problem().cloned().or_else(|| is_empty.then(empty))
        });
        files.chain(self.context_set.problems())
    }
}

impl Directory {
    fn look(&mut self, is_first: bool) -> Progress {
        let listed = candidates(&self.path);
        let problem = listed.as_ref().err().map(|error| unreadable(&self.path, error));
        let news =
            if is_first || problem != self.problem { Progress::Read } else { Progress::Unchanged };
        self.problem = problem;
        // While the directory itself is away, its files do not count as deleted.
        let Ok(listed) = listed else { return news };
        for path in listed {
            self.groups.entry(path).or_insert_with_key(|path| {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                Group::new(Some(stem), [path.clone()], Role::Found)
            });
        }
        let progress =
            self.groups.values_mut().map(|group| group.look(is_first)).fold(news, Progress::max);
        self.groups.retain(|_, group| !group.files.iter().all(File::is_gone));
        progress
    }
}

/// The files of a directory that may be kubeconfigs. In a mounted Secret, the kubelet's `..data` is
/// left out as hidden, and the links into it are read.
fn candidates(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        let name = name.to_string_lossy();
        if !name.starts_with('.')
            && !LEFTOVERS.iter().any(|end| name.ends_with(end))
            && path.is_file()
        {
            paths.push(path);
        }
    }
    Ok(paths)
}

fn invalid(message: String) -> Error {
    Error::new(Reason::InvalidKubeconfig, message)
}
