//! zstd, with one context for each thread.
//!
//! A context takes hundreds of kilobytes. With one for each cache, a fleet of small clusters would
//! spend more on contexts than packing saves.

use std::{cell::Cell, io::Cursor, sync::Arc, thread::LocalKey};

use xxhash_rust::xxh3::xxh3_64;
use zstd::zstd_safe::{
    self, CCtx, CDict, CParameter, DCtx, DDict, DParameter, FrameFormat, SafeResult,
};

const LEVEL: i32 = 3;

/// Without a dictionary, higher levels gain little on objects of a few kilobytes.
const LEVEL_WITHOUT_DICTIONARY: i32 = 1;

thread_local! {
    static COMPRESSOR: Cell<Option<CCtx<'static>>> = const { Cell::new(None) };
    static DECOMPRESSOR: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

/// What it takes to unpack a body. Every object packed with a dictionary keeps it alive.
pub(super) struct Dictionary {
    tables: DDict<'static>,
    /// As it was trained, so that it can be saved.
    pub(super) bytes: Box<[u8]>,
    /// A hash of those bytes.
    pub(super) id: u64,
}

impl Dictionary {
    pub(super) fn new(trained: &[u8]) -> Option<Arc<Self>> {
        let tables = DDict::try_create(trained)?;
        Some(Arc::new(Self { tables, bytes: trained.into(), id: xxh3_64(trained) }))
    }
}

/// What it takes to pack a body. It is several times larger, so objects do not hold it.
pub(super) struct Encoder {
    tables: CDict<'static>,
    dictionary: Arc<Dictionary>,
}

impl Encoder {
    pub(super) fn new(dictionary: Arc<Dictionary>) -> Option<Self> {
        Some(Self { tables: CDict::try_create(&dictionary.bytes, LEVEL)?, dictionary })
    }

    pub(super) fn dictionary(&self) -> &Arc<Dictionary> {
        &self.dictionary
    }

    /// The memory that it and its dictionary take.
    pub(super) fn size(&self) -> usize {
        self.tables_size() + self.dictionary.tables.sizeof() + self.dictionary.bytes.len()
    }

    /// The memory that goes with it, even if objects hold on to its dictionary.
    pub(super) fn tables_size(&self) -> usize {
        self.tables.sizeof()
    }
}

/// A packed body.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    /// A zstd frame if it is shorter than `len`, else the body itself.
    pub(super) bytes: &'a [u8],
    pub(super) len: usize,
    pub(super) dictionary: Option<&'a Arc<Dictionary>>,
}

impl Packed<'_> {
    /// Appends the body to `out`.
    pub(super) fn unpack(self, out: &mut Vec<u8>) {
        if self.bytes.len() == self.len {
            return out.extend_from_slice(self.bytes);
        }
        out.reserve(self.len);
        with_context(&DECOMPRESSOR, decompressor, |context| match self.dictionary {
            Some(dictionary) => {
                context.decompress_using_ddict(&mut end(out), self.bytes, &dictionary.tables)
            }
            None => context.decompress(&mut end(out), self.bytes),
        })
        .expect("zstd reads a frame that it wrote");
    }
}

/// Appends the packed form of `body` to `out`.
pub(super) fn pack(body: &[u8], encoder: Option<&Encoder>, out: &mut Vec<u8>) {
    let start = out.len();
    out.reserve(zstd_safe::compress_bound(body.len()));
    let written = with_context(&COMPRESSOR, compressor, |context| match encoder {
        Some(encoder) => context.compress_with_cdict(&mut end(out), body, &encoder.tables),
        None => context.compress2(&mut end(out), body),
    });
    if !written.is_ok_and(|written| written < body.len()) {
        out.truncate(start);
        out.extend_from_slice(body);
    }
}

fn end(out: &mut Vec<u8>) -> Cursor<&mut Vec<u8>> {
    let len = out.len() as u64;
    let mut cursor = Cursor::new(out);
    cursor.set_position(len);
    cursor
}

/// Lends the thread's context. It works in a thread's destructors too, with a temporary one.
fn with_context<C>(
    slot: &'static LocalKey<Cell<Option<C>>>,
    create: fn() -> Result<C, zstd_safe::ErrorCode>,
    use_it: impl FnOnce(&mut C) -> SafeResult,
) -> SafeResult {
    let mut context = slot.try_with(Cell::take).ok().flatten().map_or_else(create, Ok)?;
    let written = use_it(&mut context)?;
    let _ = slot.try_with(|slot| slot.set(Some(context)));
    Ok(written)
}

/// Frames leave out what the object already knows: the format, the length and the dictionary.
fn compressor() -> Result<CCtx<'static>, zstd_safe::ErrorCode> {
    let mut context = CCtx::create();
    context.set_parameter(CParameter::CompressionLevel(LEVEL_WITHOUT_DICTIONARY))?;
    context.set_parameter(CParameter::Format(FrameFormat::Magicless))?;
    context.set_parameter(CParameter::ContentSizeFlag(false))?;
    context.set_parameter(CParameter::DictIdFlag(false))?;
    Ok(context)
}

fn decompressor() -> Result<DCtx<'static>, zstd_safe::ErrorCode> {
    let mut context = DCtx::create();
    context.set_parameter(DParameter::Format(FrameFormat::Magicless))?;
    Ok(context)
}
