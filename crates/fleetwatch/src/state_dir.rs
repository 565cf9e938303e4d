//! The folder in which caches are saved, and which of its files are still of use.

mod records;

use std::{
    collections::{HashMap, HashSet},
    fmt,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    num::NonZero,
    panic::RefUnwindSafe,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::available_parallelism,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::records::{RecordReader, RecordWriter, damaged};
use crate::{Error, Reason};

const LOCK_FILE: &str = "lock";

/// A disk that hangs must not keep a cache from listing.
const READ_TIMEOUT: Duration = Duration::from_mins(1);

/// A folder in which a registry saves its caches, so that it can start warm.
///
/// ```no_run
/// use fleetwatch::{ClusterRegistry, Options, StateDir};
///
/// # async fn example() -> Result<(), fleetwatch::Error> {
/// let options = Options::default().state_dir(StateDir::open("/var/lib/my-controller")?);
/// let registry = ClusterRegistry::new(options);
/// // Add members and informers, and do the work. Then, while the informers still exist:
/// registry.stop().await;
/// # Ok(())
/// # }
/// ```
///
/// Caches are saved in the background, and by [`stop`](crate::ClusterRegistry::stop). At the next
/// start each is [restored](crate::CacheStatus::is_restored), and resumes its watch. Secrets are
/// never saved. Saved data that no informer has asked for is removed about ten seconds after the
/// members are known.
///
/// It serves the first registry or manager that is given it, and stays locked until that is stopped,
/// or until it and all clones of this are dropped.
#[derive(Clone)]
pub struct StateDir(Option<Arc<Folder>>);

pub(crate) struct Folder {
    path: PathBuf,
    /// `None` once it is closed. Whoever changes the folder holds this mutex.
    lock: Mutex<Option<File>>,
    is_taken: AtomicBool,
    files: Mutex<HashMap<FileName, Use>>,
    readers: Arc<Semaphore>,
    max_readers: usize,
    /// The last write failed, and the log has said so.
    is_failing: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FileName {
    Member(u64),
    Cache(u64),
    Dictionary(u64),
}

/// What this process has done with a file.
enum Use {
    /// An earlier process has left the file, and this one has not used it yet. Only such a file is
    /// restored, so a cache that is stopped and started again begins with a list.
    Inherited,
    Reading,
    /// It has been restored or written, and needs these other files.
    Current(Vec<FileName>),
}

impl StateDir {
    /// Makes the folder if it is missing, gives it the mode 0700, and locks it. This blocks briefly.
    ///
    /// A folder that cannot be used, such as a read-only one, is no error. The log says why, and
    /// nothing is saved or restored.
    ///
    /// # Errors
    ///
    /// [`Reason::Conflict`] if the folder is locked already.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        match Folder::open(path) {
            Ok(folder) => Ok(Self(Some(Arc::new(folder)))),
            Err(TryLockError::WouldBlock) => {
                let message = format!(
                    "the state folder {} is in use by another process; give each its own",
                    path.display()
                );
                Err(Error::new(Reason::Conflict, message))
            }
            Err(TryLockError::Error(error)) => {
                let folder = path.display();
                tracing::warn!(%folder, %error, "cannot use the state folder, so no cache is saved or restored");
                Ok(Self(None))
            }
        }
    }

    /// Gives the folder to its first user only, since two would remove each other's files.
    pub(crate) fn take(&self) -> Option<Arc<Folder>> {
        let folder = self.0.clone()?;
        if folder.is_taken.swap(true, Relaxed) {
            let folder = folder.path.display();
            tracing::warn!(%folder, "the state folder serves another registry, so this one saves no cache");
            return None;
        }
        Some(folder)
    }
}

// `Options` was released as unwind safe, and holds a folder. A panic cannot leave the folder in a
// harmful state, since each file is replaced in one step and has a checksum.
impl RefUnwindSafe for Folder {}

impl fmt::Debug for StateDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateDir").field(&self.0).finish()
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

impl Folder {
    fn open(path: &Path) -> Result<Self, TryLockError> {
        let prepare = || {
            fs::create_dir_all(path)?;
            make_private(path)?;
            records::create_private(&path.join(LOCK_FILE))
        };
        let lock = prepare().map_err(TryLockError::Error)?;
        lock.try_lock()?;
        let mut files = HashMap::new();
        for entry in fs::read_dir(path).map_err(TryLockError::Error)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            files.extend(FileName::parse(&name).map(|name| (name, Use::Inherited)));
            if name.strip_suffix(records::PARTIAL).and_then(FileName::parse).is_some() {
                let _ = fs::remove_file(entry.path());
            }
        }
        let max_readers = available_parallelism().map_or(1, NonZero::get);
        Ok(Self {
            path: std::path::absolute(path).map_err(TryLockError::Error)?,
            lock: Mutex::new(Some(lock)),
            is_taken: false.into(),
            files: Mutex::new(files),
            readers: Arc::new(Semaphore::new(max_readers)),
            max_readers,
            is_failing: false.into(),
        })
    }

    /// Reads a file that an earlier process left, off the async threads. `read` also returns the
    /// other files that it needed. A file that cannot be read is logged and removed.
    pub(crate) async fn restore<T: Send + 'static>(
        self: &Arc<Self>,
        name: FileName,
        read: impl FnOnce(&Self, RecordReader) -> io::Result<(T, Vec<FileName>)> + Send + 'static,
    ) -> Option<T> {
        match self.files.lock().get_mut(&name) {
            Some(state @ Use::Inherited) => *state = Use::Reading,
            _ => return None,
        }
        let restore = async {
            let (folder, turn) =
                (Arc::clone(self), Arc::clone(&self.readers).acquire_owned().await);
            let job = spawn_blocking(move || {
                let _turn = turn;
                read(&folder, folder.read(name)?)
            });
            job.await?
        };
        let outcome = timeout(READ_TIMEOUT, restore).await;
        match outcome.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
            Ok((restored, needs)) => {
                self.files.lock().insert(name, Use::Current(needs));
                Some(restored)
            }
            Err(error) => {
                let file = self.path_of(name);
                tracing::warn!(file = %file.display(), %error, "cannot restore a file, so its data is listed again");
                self.files.lock().remove(&name);
                spawn_blocking(|| fs::remove_file(file));
                None
            }
        }
    }

    pub(crate) fn is_restoring(&self) -> bool {
        self.readers.available_permits() < self.max_readers
    }

    /// This blocks, as does everything below.
    pub(crate) fn read(&self, name: FileName) -> io::Result<RecordReader> {
        RecordReader::open(&self.path_of(name))
    }

    /// Notes that a file which another one needs has been read, and so need not be written.
    pub(crate) fn mark_current(&self, name: FileName) {
        self.files.lock().insert(name, Use::Current(Vec::new()));
    }

    /// `None` once the folder is closed.
    pub(crate) fn edit(&self) -> Option<Editor<'_>> {
        let lock = self.lock.lock();
        lock.is_some().then_some(Editor { folder: self, lock })
    }

    pub(crate) fn is_current(&self, name: FileName) -> bool {
        matches!(self.files.lock().get(&name), Some(Use::Current(_)))
    }

    fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }
}

/// The right to change a folder.
pub(crate) struct Editor<'a> {
    folder: &'a Folder,
    lock: parking_lot::MutexGuard<'a, Option<File>>,
}

impl Editor<'_> {
    /// Replaces a file, and returns its size. `write` returns the other files that it needs.
    pub(crate) fn write(
        &self,
        name: FileName,
        write: impl FnOnce(&mut RecordWriter) -> io::Result<Vec<FileName>>,
    ) -> io::Result<u64> {
        let mut file = RecordWriter::create(self.folder.path_of(name))?;
        let needs = write(&mut file)?;
        let size = file.commit()?;
        self.folder.files.lock().insert(name, Use::Current(needs));
        Ok(size)
    }

    pub(crate) fn is_current(&self, name: FileName) -> bool {
        self.folder.is_current(name)
    }

    /// Logs the first failure to save, and the next success. Repeated failures are not logged.
    pub(crate) fn report(&self, failure: Option<io::Error>) {
        let folder = self.folder.path.display();
        match (self.folder.is_failing.swap(failure.is_some(), Relaxed), failure) {
            (false, Some(error)) => {
                tracing::warn!(%folder, %error, "cannot save the caches, so a restart may list them again");
            }
            (true, None) => tracing::info!(%folder, "the caches are being saved again"),
            _ => {}
        }
    }

    /// Removes the files that are neither `wanted` nor needed by another. Those of an earlier process
    /// stay unless `inherited_too`.
    pub(crate) fn sweep(&self, wanted: &HashSet<FileName>, inherited_too: bool) {
        let is_dictionary = |name: &FileName| matches!(name, FileName::Dictionary(_));
        let mut files = self.folder.files.lock();
        let mut gone = Vec::from_iter(files.extract_if(|name, state| {
            let may_go = inherited_too || !matches!(state, Use::Inherited);
            may_go && !is_dictionary(name) && !wanted.contains(name)
        }));
        // What a file needs is known only once it has been read.
        let needs =
            files.iter().filter(|(name, _)| !is_dictionary(name)).map(|(_, state)| match state {
                Use::Current(needs) => Some(needs.clone()),
                Use::Inherited | Use::Reading => None,
            });
        if let Some(needs) = needs.collect::<Option<Vec<_>>>() {
            let needed: HashSet<_> = needs.into_iter().flatten().collect();
            gone.extend(files.extract_if(|name, _| is_dictionary(name) && !needed.contains(name)));
        }
        drop(files);
        for (name, _) in gone {
            let _ = fs::remove_file(self.folder.path_of(name));
        }
    }

    /// Unlocks the folder, which this process then never changes again.
    pub(crate) fn close(mut self) {
        // The lock is released explicitly. A child process that is just starting shares the open
        // file, and would keep it locked after a drop.
        let _ = self.lock.take().map(|lock| lock.unlock());
    }
}

impl FileName {
    /// The number in the name of a file that holds what `key` describes.
    pub(crate) fn id(key: &[u8]) -> u64 {
        xxh3_64(key)
    }

    fn parse(text: &str) -> Option<Self> {
        let id = u64::from_str_radix(text.split_once('.')?.0, 16).ok()?;
        let names = [Self::Member(id), Self::Cache(id), Self::Dictionary(id)];
        names.into_iter().find(|name| name.to_string() == text)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(id) => write!(f, "{id:016x}.member"),
            Self::Cache(id) => write!(f, "{id:016x}.cache"),
            Self::Dictionary(id) => write!(f, "{id:016x}.dictionary"),
        }
    }
}

#[cfg(unix)]
fn make_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    const STICKY: u32 = 0o1000;
    if fs::metadata(folder)?.permissions().mode() & STICKY != 0 {
        return Err(io::Error::other("it is shared with other users; name a folder inside it"));
    }
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700))
}

#[cfg(not(unix))]
fn make_private(_: &Path) -> io::Result<()> {
    Ok(())
}
