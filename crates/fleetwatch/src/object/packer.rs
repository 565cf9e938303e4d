//! Turns scanned objects into cached ones.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use triomphe::ThinArc;

use super::{
    DictionaryPool, Header, Object, Origin, Projection, Scanned, Scanner,
    codec::{self, Dictionary, Encoder},
    dictionary::Shelf,
    json::{self, Malformed},
    labels,
    plan::Field,
    scanner::MAX_FIELD_BYTES,
};
use crate::{Error, Reason, ResourceInfo};

const _: () = assert!(Field::ALL.len() * MAX_FIELD_BYTES <= u16::MAX as usize);

/// A body is packed again only if it is this many times the size that is usual by now.
const REPACK_ABOVE: f64 = 1.2;

/// Packs the objects of one resource of one cluster. It holds no buffer and no dictionary itself.
pub(crate) struct Packer {
    cluster: Arc<str>,
    resource: ResourceInfo,
    projection: Projection,
    prefix: Arc<str>,
    /// `None` for Secrets: a dictionary would keep pieces of them long after they are deleted.
    shelf: Option<Arc<Shelf>>,
    origin: Weak<Origin>,
}

impl Packer {
    pub(crate) fn new(
        pool: &Arc<DictionaryPool>,
        cluster: Arc<str>,
        resource: ResourceInfo,
        projection: Projection,
    ) -> Self {
        let [kind, api_version] =
            [resource.kind(), &resource.api_version()].map(serde_json::Value::from);
        let prefix = format!(r#"{{"kind":{kind},"apiVersion":{api_version}"#).into();
        let shelf = (!super::is_secret(&resource))
            .then(|| pool.shelf(resource.group_resource(), &projection));
        Self { cluster, resource, projection, prefix, shelf, origin: Weak::new() }
    }

    pub(crate) fn pack(&mut self, scanned: &Scanned<'_>) -> Object {
        let encoder = self.shelf.as_ref().and_then(|shelf| shelf.current()).map(|c| c.encoder);
        let mut bytes = Vec::with_capacity(scanned.body.len() + scanned.labels.len() + 512);
        let field_ends = Field::ALL.map(|field| {
            bytes.extend_from_slice(scanned.field(field).as_bytes());
            bytes.len() as u16
        });
        labels::encode(scanned.labels, &mut bytes);
        let header = Header {
            origin: self.origin(encoder.as_deref()),
            digest: scanned.digest(),
            field_ends,
            labels_end: bytes.len() as u32,
            body_len: scanned.body.len() as u32,
        };
        codec::pack(scanned.body, encoder.as_deref(), &mut bytes);
        let object = Object(ThinArc::from_header_and_slice(header, &bytes));
        if let Some(shelf) = &self.shelf {
            shelf.observe(object.packed());
        }
        object
    }

    /// Packs one whole object, such as the reply to a GET.
    pub(crate) fn pack_json(&mut self, mut json: &[u8]) -> Result<Object, Error> {
        let invalid = |error: Malformed| Error::new(Reason::InvalidResponse, error.to_string());
        if json::peek(&mut json) != Some(b'{') {
            return Err(invalid(Malformed::expected("an object")));
        }
        let mut scanner = Scanner::new(&self.projection);
        scanner.begin();
        if !scanner.feed(&mut json).map_err(invalid)? {
            return Err(invalid(Malformed::expected("the rest of the object")));
        }
        if json::peek(&mut json).is_some() {
            return Err(invalid(Malformed::expected("nothing after the object")));
        }
        Ok(self.pack(&scanner.scanned()?))
    }

    /// Called at the end of a list, when the sample is at its most representative. Waits a few
    /// seconds at most for a dictionary, if one is being trained or is worth training.
    pub(crate) async fn settle(&mut self) {
        if let Some(shelf) = &self.shelf {
            shelf.settle().await;
        }
    }

    /// A smaller copy of `object`, if a dictionary that is clearly better for it has come since.
    pub(crate) fn repack(&mut self, object: &Object) -> Option<Object> {
        let current = self.shelf.as_ref()?.current()?;
        let packed = object.packed();
        if is_same(packed.dictionary, Some(&current.encoder))
            || packed.bytes.len() as f64 <= packed.len as f64 * current.ratio * REPACK_ABOVE
        {
            return None;
        }
        let mut body = Vec::new();
        packed.unpack(&mut body);
        let unpacked = &object.0.slice[..object.header().labels_end as usize];
        let mut bytes = Vec::with_capacity(unpacked.len() + body.len() + 512);
        bytes.extend_from_slice(unpacked);
        codec::pack(&body, Some(&current.encoder), &mut bytes);
        (bytes.len() < object.0.slice.len()).then(|| {
            let origin = self.origin(Some(&current.encoder));
            Object(ThinArc::from_header_and_slice(Header { origin, ..*object.header() }, &bytes))
        })
    }

    fn origin(&mut self, encoder: Option<&Encoder>) -> Arc<Origin> {
        let last = self.origin.upgrade();
        last.filter(|origin| is_same(origin.dictionary.as_ref(), encoder)).unwrap_or_else(|| {
            let origin = Arc::new(Origin {
                cluster: Arc::clone(&self.cluster),
                resource: self.resource.clone(),
                projection: self.projection.clone(),
                prefix: Arc::clone(&self.prefix),
                dictionary: encoder.map(|encoder| Arc::clone(encoder.dictionary())),
            });
            self.origin = Arc::downgrade(&origin);
            if let Some(shelf) = &self.shelf {
                shelf.enrol(&origin);
            }
            origin
        })
    }
}

fn is_same(dictionary: Option<&Arc<Dictionary>>, encoder: Option<&Encoder>) -> bool {
    dictionary.map(Arc::as_ptr) == encoder.map(|encoder| Arc::as_ptr(encoder.dictionary()))
}

impl fmt::Debug for Packer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packer")
            .field("cluster", &self.cluster)
            .field("resource", &self.resource)
            .finish_non_exhaustive()
    }
}
