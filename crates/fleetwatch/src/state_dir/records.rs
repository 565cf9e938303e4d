//! What all saved files have in common: a version, a series of records, and a checksum.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Take, Write},
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::Xxh3;

/// A file has this suffix until it is whole.
pub(super) const PARTIAL: &str = ".partial";

const MAGIC: [u8; 12] = *b"fleetwatch\0\0";
const VERSION: u32 = 1;
const HEAD_BYTES: u64 = (MAGIC.len() + size_of::<u32>()) as u64;
const CHECKSUM_BYTES: u64 = size_of::<u64>() as u64;

const BUFFER_BYTES: usize = 64 << 10;

/// Writes beside the file that it will replace. Dropping it removes what it wrote.
pub(crate) struct RecordWriter {
    file: BufWriter<File>,
    checksum: Xxh3,
    path: PathBuf,
    partial: PathBuf,
}

/// Reads a file whose checksum has been found right.
pub(crate) struct RecordReader {
    file: Take<BufReader<File>>,
    record: Vec<u8>,
}

impl RecordWriter {
    pub(super) fn create(path: PathBuf) -> io::Result<Self> {
        let partial = path.with_added_extension(&PARTIAL[1..]);
        let file = BufWriter::with_capacity(BUFFER_BYTES, create_private(&partial)?);
        let mut writer = Self { file, checksum: Xxh3::new(), path, partial };
        writer.put(&MAGIC)?;
        writer.put(&VERSION.to_le_bytes())?;
        Ok(writer)
    }

    pub(crate) fn record(&mut self, record: &[u8]) -> io::Result<()> {
        self.put(&u32::try_from(record.len()).map_err(io::Error::other)?.to_le_bytes())?;
        self.put(record)
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.record(&serde_json::to_vec(value)?)
    }

    /// Puts the file in its place, and returns its size. It is not synced to disk, because the
    /// checksum reveals any damage from a loss of power.
    pub(super) fn commit(mut self) -> io::Result<u64> {
        self.file.write_all(&self.checksum.digest().to_le_bytes())?;
        self.file.flush()?;
        fs::rename(&self.partial, &self.path)?;
        self.file.stream_position()
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.file.write_all(bytes)
    }
}

impl Drop for RecordWriter {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.partial);
    }
}

impl RecordReader {
    /// Reads the whole file once, so that nothing is ever made of damaged bytes.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
        let size = file.get_ref().metadata()?.len();
        let records = size.checked_sub(HEAD_BYTES + CHECKSUM_BYTES).ok_or_else(damaged)?;
        if take(&mut file)? != MAGIC {
            return Err(damaged());
        }
        let version = u32::from_le_bytes(take(&mut file)?);
        if version != VERSION {
            let message =
                format!("its format has the version {version}, and this release reads {VERSION}");
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        file.rewind()?;
        let (mut covered, mut checksum) = ((&mut file).take(HEAD_BYTES + records), Xxh3::new());
        while let chunk @ [_, ..] = covered.fill_buf()? {
            checksum.update(chunk);
            let length = chunk.len();
            covered.consume(length);
        }
        if take(&mut file)? != checksum.digest().to_le_bytes() {
            return Err(damaged());
        }
        file.seek(SeekFrom::Start(HEAD_BYTES))?;
        Ok(Self { file: file.take(records), record: Vec::new() })
    }

    pub(crate) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        if self.file.limit() == 0 {
            return Ok(None);
        }
        let length = u32::from_le_bytes(take(&mut self.file)?);
        if u64::from(length) > self.file.limit() {
            return Err(damaged());
        }
        self.record.resize(length as usize, 0);
        self.file.read_exact(&mut self.record)?;
        Ok(Some(&self.record))
    }

    pub(crate) fn json<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(self.next()?.ok_or_else(damaged)?)?)
    }
}

pub(crate) fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "it is truncated or damaged")
}

pub(super) fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}

fn take<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}
