//! Turns scanned objects into cached ones.

use std::{fmt, sync::Arc};

use triomphe::ThinArc;

use super::{
    DictionaryPool, Header, Object, Origin, Projection, Scanned, Scanner,
    dictionary::DictionarySet,
    family::Families,
    json::{self, Malformed},
    labels,
    plan::Field,
    scanner::MAX_FIELD_BYTES,
    template::Template,
};
use crate::{Error, Reason, ResourceInfo};

const _: () = assert!(Field::ALL.len() * MAX_FIELD_BYTES <= u16::MAX as usize);

/// A body is packed again only if it is this many times the size that is usual by now.
const REPACK_ABOVE: f64 = 1.2;

/// Room for the fields, labels and patch of most objects.
const USUAL_BYTES: usize = 1024;

/// Packs the objects of one resource of one cluster. It holds no buffer and no dictionary itself.
pub(crate) struct Packer {
    pub(super) origin: Arc<Origin>,
    /// `None` for Secrets: a dictionary or a shared template would keep pieces of them long after
    /// they are deleted.
    pub(super) dictionary_set: Option<Arc<DictionarySet>>,
    pub(super) families: Families,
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
        let dictionary_set = (!super::is_secret(&resource))
            .then(|| pool.dictionary_set(resource.group_resource(), &projection));
        let origin = Arc::new(Origin { cluster, resource, projection, prefix });
        if let Some(dictionary_set) = &dictionary_set {
            dictionary_set.register(&origin);
        }
        Self { origin, dictionary_set, families: Families::default() }
    }

    pub(crate) fn pack(&mut self, scanned: &Scanned<'_>) -> Object {
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        let field_ends = Field::ALL.map(|field| {
            bytes.extend_from_slice(scanned.field(field).as_bytes());
            bytes.len() as u16
        });
        let start = bytes.len();
        labels::encode(scanned.labels, &mut bytes);
        let labels = start..bytes.len();
        let template = (self.families.patch(scanned, &mut bytes))
            .unwrap_or_else(|| self.template(scanned, &bytes[labels.clone()]));
        let has_labels = *template.labels != bytes[labels.clone()];
        let labels_end = if has_labels { labels.end } else { labels.start };
        bytes.drain(labels_end..labels.end);
        let (digest, labels_end) = (scanned.digest(), labels_end as u32);
        let header = Header { template, digest, field_ends, labels_end, has_labels };
        Object(ThinArc::from_header_and_slice(header, &bytes))
    }

    /// Forgets the templates of objects that are gone. `live` is the number of objects that are
    /// left.
    pub(crate) fn trim(&mut self, live: usize) {
        self.families.trim(live);
    }

    /// Packs one whole object, such as the reply to a GET.
    pub(crate) fn pack_json(&mut self, mut json: &[u8]) -> Result<Object, Error> {
        let invalid = |error: Malformed| Error::new(Reason::InvalidResponse, error.to_string());
        if json::peek(&mut json) != Some(b'{') {
            return Err(invalid(Malformed::expected("an object")));
        }
        let mut scanner = Scanner::new(&self.origin.projection);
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
        if let Some(dictionary_set) = &self.dictionary_set {
            dictionary_set.settle().await;
        }
    }

    /// Shrinks `object`, and those that share its template, if a dictionary that is clearly better
    /// for it has come since. Returns whether it did.
    pub(crate) fn repack(&self, object: &Object) -> bool {
        let Some(current) =
            self.dictionary_set.as_ref().and_then(|dictionary_set| dictionary_set.current())
        else {
            return false;
        };
        let template = &object.header().template;
        let is_outdated = template.packed(|packed| {
            !packed.dictionary.is_some_and(|used| Arc::ptr_eq(used, current.encoder.dictionary()))
                && packed.bytes.len() as f64 > packed.len as f64 * current.ratio * REPACK_ABOVE
        });
        is_outdated && template.repack(&current.encoder)
    }

    fn template(&mut self, scanned: &Scanned<'_>, labels: &[u8]) -> Arc<Template> {
        let encoder = self
            .dictionary_set
            .as_ref()
            .and_then(|dictionary_set| dictionary_set.current())
            .map(|c| c.encoder);
        let origin = Arc::clone(&self.origin);
        let template = Arc::new(Template::new(origin, labels, scanned.body, encoder.as_deref()));
        if let Some(dictionary_set) = &self.dictionary_set {
            template.packed(|packed| dictionary_set.observe(packed));
            self.families.set_template(scanned, &template);
        }
        template
    }
}

impl fmt::Debug for Packer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packer")
            .field("cluster", &self.origin.cluster)
            .field("resource", &self.origin.resource)
            .finish_non_exhaustive()
    }
}
