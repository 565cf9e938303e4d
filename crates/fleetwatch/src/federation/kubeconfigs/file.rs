//! One kubeconfig on disk, and the last good thing that it held. All of this blocks.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use crate::{
    Error, Reason,
    connect::{
        kubeconfig::{Kubeconfig, unreadable},
        text::{decode, read_limited},
    },
};

/// Some file systems keep times only to two seconds, so a file that was written this recently can
/// change again without a new fingerprint.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);
const EXTENSIONS: [&str; 6] = ["conf", "config", "json", "kubeconfig", "yaml", "yml"];

/// What a look at some files found. Of several, the greatest counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    #[default]
    Unchanged,
    /// Something has changed since the last look, and may still be changing.
    Settling,
    Read,
}

/// How a file came to be followed, which decides what its absence means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The user named it, so it should be there.
    Required,
    /// It is in a `$KUBECONFIG` list, where it need not be.
    Listed,
    /// It was in a directory, so it may go, and it may be no kubeconfig at all.
    Found,
}

pub(super) struct File {
    path: PathBuf,
    role: Role,
    /// The fingerprint at the last look.
    seen: Option<Fingerprint>,
    /// The fingerprint that the file had when it was last read for good. The file is not read again
    /// while it has this one.
    done: Option<Fingerprint>,
    good: Option<Kubeconfig>,
    problem: Option<Error>,
}

/// Changes whenever the content does. Links are followed, so a swapped one shows too.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fingerprint {
    Failed(io::ErrorKind),
    /// A pipe, such as the shell's `<(command)`, which can be read only once.
    Stream,
    Stored {
        length: u64,
        modified: Option<SystemTime>,
        /// The inode and its change time. They reveal a replacement that has the same length and
        /// modification time.
        #[cfg(unix)]
        inode: (u64, i64, i64),
    },
}

impl File {
    pub(super) fn new(path: PathBuf, role: Role) -> Self {
        Self { path, role, seen: None, done: None, good: None, problem: None }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn role(&self) -> Role {
        self.role
    }

    pub(super) fn good(&self) -> Option<&Kubeconfig> {
        self.good.as_ref()
    }

    pub(super) fn problem(&self) -> Option<&Error> {
        self.problem.as_ref()
    }

    pub(super) fn is_gone(&self) -> bool {
        self.done == Some(Fingerprint::Failed(io::ErrorKind::NotFound))
    }

    /// Reads the file if it has changed, and has then stayed the same since the last look. At the
    /// first look it is read at once.
    pub(super) fn look(&mut self, is_first: bool) -> Progress {
        let fingerprint = Fingerprint::of(&self.path);
        let is_still = self.seen.replace(fingerprint) == Some(fingerprint);
        if self.done == Some(fingerprint) || self.done == Some(Fingerprint::Stream) {
            return Progress::Unchanged;
        }
        if !is_still && !is_first {
            return Progress::Settling;
        }
        // The file's age is taken before the read. Afterwards the file could seem old enough,
        // although a write has followed the read under the same fingerprint.
        let is_young = fingerprint.is_young();
        let content = read_limited(&self.path);
        if !is_first && Fingerprint::of(&self.path) != fingerprint {
            return Progress::Settling;
        }
        let may_pass = content.as_ref().is_err_and(|error| {
            !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::FileTooLarge)
        });
        self.done = (!is_young && !may_pass).then_some(fingerprint);
        self.problem = self.take(content).err().map(|error| match &self.good {
            Some(_) => {
                Error::new(error.reason(), format!("{error}; its last good content stays in use"))
            }
            None => error,
        });
        Progress::Read
    }

    fn take(&mut self, content: io::Result<Vec<u8>>) -> Result<(), Error> {
        let is_optional = self.role != Role::Required;
        if is_optional
            && content.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            self.good = None;
            return Ok(());
        }
        if self.role == Role::Found && self.good.is_none() && !self.resembles_kubeconfig(&content) {
            return Ok(());
        }
        let bytes = content.map_err(|error| unreadable(&self.path, &error))?;
        let new = Kubeconfig::parse(&bytes, Some(&self.path))?;
        let has_contexts = |kubeconfig: &Kubeconfig| kubeconfig.contexts().len() > 0;
        if !has_contexts(&new) && !new.looks_whole() && self.good.as_ref().is_some_and(has_contexts)
        {
            let message =
                format!("{} has lost its contexts, and looks half-written", self.path.display());
            return Err(Error::new(Reason::InvalidKubeconfig, message));
        }
        self.good = Some(new);
        Ok(())
    }

    /// Certificates, tokens and notes often lie beside the kubeconfigs, and are no mistake.
    fn resembles_kubeconfig(&self, content: &io::Result<Vec<u8>>) -> bool {
        let extension = self.path.extension().unwrap_or_default();
        EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
            || match content {
                Ok(bytes) => decode(bytes).is_ok_and(|text| {
                    let has = |key| {
                        text.contains(&format!("{key}:")) || text.contains(&format!("\"{key}\""))
                    };
                    has("clusters") || has("contexts")
                }),
                Err(error) => error.kind() != io::ErrorKind::FileTooLarge && extension.is_empty(),
            }
    }
}

impl Fingerprint {
    fn of(path: &Path) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        match fs::metadata(path) {
            Err(error) => Self::Failed(error.kind()),
            Ok(file) if !file.is_file() && !file.is_dir() => Self::Stream,
            Ok(file) => Self::Stored {
                length: file.len(),
                modified: file.modified().ok(),
                #[cfg(unix)]
                inode: (file.ino(), file.ctime(), file.ctime_nsec()),
            },
        }
    }

    fn is_young(self) -> bool {
        matches!(self, Self::Stored { modified: Some(time), .. } if time.elapsed().is_ok_and(|age| age < CLOCK_GRAIN))
    }
}
