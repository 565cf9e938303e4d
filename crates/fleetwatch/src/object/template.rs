//! A compressed body, which objects that are much alike share.

use std::{
    cell::Cell,
    sync::{Arc, Weak},
};

use parking_lot::RwLock;

use super::{
    Origin, Scanned,
    codec::{self, Dictionary, Encoder, Packed},
    patch,
};

thread_local! {
    /// Replicas are neighbours in a list, so the template last unpacked is often the next needed.
    static LAST: Cell<Option<(Weak<Template>, Vec<u8>)>> = const { Cell::new(None) };
}

/// The body and labels of one object. Others that hold it have a [patch] against it.
pub(super) struct Template {
    pub(super) origin: Arc<Origin>,
    pub(super) labels: Box<[u8]>,
    /// The size of the body when unpacked.
    pub(super) len: usize,
    /// The packed body. Repacking with a better dictionary replaces it for all holders at once, and
    /// never changes what it unpacks to.
    frame: RwLock<Frame>,
}

struct Frame {
    bytes: Box<[u8]>,
    dictionary: Option<Arc<Dictionary>>,
}

impl Template {
    pub(super) fn new(
        origin: Arc<Origin>,
        labels: &[u8],
        body: &[u8],
        encoder: Option<&Encoder>,
    ) -> Self {
        let frame = RwLock::new(Frame::new(body, encoder));
        Self { origin, labels: labels.into(), len: body.len(), frame }
    }

    /// One whose body is packed already.
    pub(super) fn from_packed(origin: Arc<Origin>, labels: &[u8], packed: Packed<'_>) -> Self {
        let frame = Frame { bytes: packed.bytes.into(), dictionary: packed.dictionary.cloned() };
        Self { origin, labels: labels.into(), len: packed.len, frame: RwLock::new(frame) }
    }

    /// The memory that it takes, with its reference counts.
    pub(super) fn size(&self) -> usize {
        let bytes = self.labels.len() + self.frame.read().bytes.len();
        2 * size_of::<usize>() + size_of::<Self>() + bytes
    }

    pub(super) fn packed<T>(&self, read: impl FnOnce(Packed<'_>) -> T) -> T {
        let Frame { bytes, dictionary } = &*self.frame.read();
        read(Packed { bytes, len: self.len, dictionary: dictionary.as_ref() })
    }

    /// Appends the body that `patch` makes of it.
    pub(super) fn unpack(self: &Arc<Self>, patch: &[u8], uid: &[u8], out: &mut Vec<u8>) {
        match patch {
            // Without a patch, the body goes straight to `out`. That way a body that is never
            // shared, such as a Secret's, is not left in the thread's buffer.
            [] => self.packed(|packed| packed.unpack(out)),
            _ => self.unpacked(|base| patch::apply(base, patch, uid, out)),
        }
    }

    /// Appends the patch that makes `target` of it, unless that is longer than `limit`.
    pub(super) fn diff(
        self: &Arc<Self>,
        target: &Scanned<'_>,
        limit: usize,
        out: &mut Vec<u8>,
    ) -> bool {
        self.unpacked(|base| patch::diff(base, target.body, target.uid().as_bytes(), limit, out))
    }

    /// Packs it with `encoder`, and returns whether that made it smaller.
    pub(super) fn repack(&self, encoder: &Encoder) -> bool {
        let mut body = Vec::new();
        self.packed(|packed| packed.unpack(&mut body));
        let repacked = Frame::new(&body, Some(encoder));
        let mut frame = self.frame.write();
        let is_smaller = repacked.bytes.len() < frame.bytes.len();
        if is_smaller {
            *frame = repacked;
        }
        is_smaller
    }

    fn unpacked<T>(self: &Arc<Self>, read: impl FnOnce(&[u8]) -> T) -> T {
        let (mut last, mut body) = LAST.try_with(Cell::take).ok().flatten().unwrap_or_default();
        // The weak reference keeps the address from being used again.
        if last.as_ptr() != Arc::as_ptr(self) {
            last = Arc::downgrade(self);
            body.clear();
            self.packed(|packed| packed.unpack(&mut body));
        }
        let result = read(&body);
        let _ = LAST.try_with(|slot| slot.set(Some((last, body))));
        result
    }
}

impl Frame {
    fn new(body: &[u8], encoder: Option<&Encoder>) -> Self {
        let mut bytes = Vec::new();
        codec::pack(body, encoder, &mut bytes);
        // A copy, because an allocator need not give back what a vector is shrunk by.
        let bytes = bytes.as_slice().into();
        Self { bytes, dictionary: encoder.map(|encoder| Arc::clone(encoder.dictionary())) }
    }
}
