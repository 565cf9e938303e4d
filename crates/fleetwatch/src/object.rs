//! The cached object, and how it gets from a server's bytes into its packed form.
//!
//! The [`Scanner`] checks an object and cuts out the [`Projection`] in one pass. The [`Packer`]
//! keeps the result as a [patch] against the [`Template`] of a similar object. If there is
//! none it makes a new template, compressed with a dictionary from the [`DictionaryPool`]. The
//! patch shares one allocation with the fields that are read most.

pub(crate) mod archive;
mod codec;
mod dictionary;
mod excerpt;
mod family;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod json;
mod labels;
mod outline;
mod packer;
mod patch;
mod plan;
mod projection;
mod scanner;
mod template;
mod unpacked;
mod varint;

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer, de::DeserializeOwned, ser::Error as _};
use serde_json::value::RawValue;
use triomphe::ThinArc;

pub(crate) use self::{
    dictionary::DictionaryPool,
    excerpt::Excerpter,
    outline::Outline,
    packer::Packer,
    scanner::{MAX_OBJECT_BYTES, Scanned, Scanner},
};
pub use self::{json::Json, projection::Projection, unpacked::Unpacked};
use self::{plan::Field, template::Template};
use crate::{Error, Key, ResourceInfo};

/// One version of one Kubernetes object. Immutable, and as cheap to clone as an [`Arc`].
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
///
/// # fn example(object: fleetwatch::Object) -> Result<(), fleetwatch::Error> {
/// if object.label("app") == Some("web") {
///     let phase: Option<String> = object.field("/status/phase")?;
///     let whole: Pod = object.decode()?;
/// }
/// # Ok(())
/// # }
/// ```
///
/// It holds what the server sent, less the [`Projection`]: unknown fields, large integers and
/// unusual strings are all there. Its `Debug` output never shows the body, which may be a Secret's.
///
/// # Cost
///
/// Name, namespace, UID, resourceVersion and labels are at hand. The rest is packed, and every call
/// of [`json`](Self::json), [`decode`](Self::decode) or [`field`](Self::field) unpacks it anew.
/// To read several fields, call [`unpack`](Self::unpack) first.
///
/// An object stays readable after its cache has stopped, and keeps no cache running. Until it is
/// dropped it does keep the compression dictionary that it shares with others of its resource.
#[derive(Clone)]
pub struct Object(ThinArc<Header, u8>);

/// Describes the bytes that follow it: the [`Field`]s, the labels, and then the patch.
struct Header {
    template: Arc<Template>,
    digest: u64,
    field_ends: [u16; 4],
    labels_end: u32,
    /// Whether the object has labels of its own. If it has none, they are the template's.
    has_labels: bool,
}

/// The memory of one object.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub(crate) own: usize,
    /// Objects with the same `shared_id` share these bytes.
    pub(crate) shared: usize,
    pub(crate) shared_id: usize,
}

/// What the objects of one cache have in common.
struct Origin {
    cluster: Arc<str>,
    resource: ResourceInfo,
    projection: Projection,
    /// The opening brace, `kind` and `apiVersion`.
    prefix: Arc<str>,
}

impl Object {
    /// Its `metadata.name`, which is never empty.
    pub fn name(&self) -> &str {
        self.header_field(Field::Name)
    }

    /// Its `metadata.namespace`, unless it is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.header_field(Field::Namespace)).filter(|namespace| !namespace.is_empty())
    }

    /// Its `metadata.uid`; empty if the server gave none.
    pub fn uid(&self) -> &str {
        self.header_field(Field::Uid)
    }

    /// Its `metadata.resourceVersion`, which has a meaning only within its own cluster.
    pub fn resource_version(&self) -> &str {
        self.header_field(Field::ResourceVersion)
    }

    /// Its labels, sorted by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.label_bytes().map(|(key, value)| (text(key), text(value)))
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.label_bytes().find(|label| label.0 == key.as_bytes()).map(|(_, value)| text(value))
    }

    /// The value of one annotation. Annotations are packed, so this unpacks the object.
    pub fn annotation(&self, key: &str) -> Option<String> {
        self.unpack().json().at(["metadata", "annotations", key])?.text().map(String::from)
    }

    /// Whether it has a `deletionTimestamp`, and so waits for its finalizers or its grace period.
    /// This unpacks the object.
    pub fn is_deleting(&self) -> bool {
        self.unpack()
            .json()
            .at(["metadata", "deletionTimestamp"])
            .is_some_and(|time| time.text().is_some())
    }

    /// The name of the member that it came from.
    pub fn cluster(&self) -> &str {
        &self.origin().cluster
    }

    /// Its resource, in the version that was watched.
    pub fn resource(&self) -> &ResourceInfo {
        &self.origin().resource
    }

    /// Its address in the fleet.
    pub fn key(&self) -> Key {
        let Origin { cluster, resource, .. } = self.origin();
        Key::sharing(Arc::clone(cluster), resource.group_resource().clone(), self.name())
            .within(self.header_field(Field::Namespace))
    }

    /// Which parts of it were kept.
    pub fn projection(&self) -> &Projection {
        &self.origin().projection
    }

    /// Whether parts of it may be missing. If so it may be patched, but replacing it with what is
    /// here would erase those parts.
    ///
    /// Missing `managedFields` do not count: the server keeps its own when an update has none.
    pub fn is_projected(&self) -> bool {
        let projection = self.projection();
        projection.is_metadata_only() || projection.dropped_fields().next().is_some()
    }

    /// The object as one line of JSON in UTF-8, with its resource's `kind` and `apiVersion`.
    pub fn json(&self) -> Vec<u8> {
        let mut json = Vec::new();
        self.write_json(&mut json);
        json
    }

    /// Appends [`json`](Self::json) to `out`.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let template = &self.header().template;
        let (prefix, patch) = (&template.origin.prefix, self.patch());
        out.reserve(prefix.len() + template.len + patch.len());
        out.extend_from_slice(prefix.as_bytes());
        let brace = out.len();
        template.unpack(patch, self.uid().as_bytes(), out);
        // The body has at least its metadata, so a member follows this comma.
        out[brace] = b',';
    }

    /// Reads the object as a `T`: its Kubernetes type, or a struct of just the fields you need,
    /// which is much quicker.
    ///
    /// # Errors
    ///
    /// If the object does not fit `T`, or if `T` would have to nest more than 127 levels to hold it.
    /// The message names the field, and quotes nothing from a Secret.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.unpack().decode()
    }

    /// Reads the one field at a JSON pointer, such as `/spec/containers/0/image`, passing over all
    /// others. `None` means that there is no such field; a `null` is handed to `T`.
    ///
    /// # Errors
    ///
    /// If `pointer` is malformed, and otherwise as [`decode`](Self::decode).
    pub fn field<T: DeserializeOwned>(&self, pointer: &str) -> Result<Option<T>, Error> {
        self.unpack().field(pointer)
    }

    /// Unpacks the body once, so that many fields can be read from it.
    pub fn unpack(&self) -> Unpacked {
        Unpacked::new(self)
    }

    /// The bytes of memory that it takes. What similar objects share is divided among them, so this
    /// changes as they come and go.
    pub fn packed_bytes(&self) -> usize {
        let Footprint { own, shared, .. } = self.footprint();
        own + shared / Arc::strong_count(&self.header().template)
    }

    /// Whether the two are clones of each other.
    pub fn ptr_eq(&self, other: &Object) -> bool {
        self.address() == other.address()
    }

    pub(crate) fn address(&self) -> usize {
        self.0.heap_ptr().addr()
    }

    pub(crate) fn footprint(&self) -> Footprint {
        // The reference count and the length come before the header.
        let own = (2 * size_of::<usize>() + size_of::<Header>() + self.0.slice.len())
            .next_multiple_of(align_of::<Header>());
        let template = &self.header().template;
        Footprint { own, shared: template.size(), shared_id: Arc::as_ptr(template).addr() }
    }

    /// A hash of the projected body, the same whether the object came from a list or a watch.
    pub(crate) fn digest(&self) -> u64 {
        self.header().digest
    }

    fn header(&self) -> &Header {
        &self.0.header.header
    }

    fn patch(&self) -> &[u8] {
        &self.0.slice[self.header().labels_end as usize..]
    }

    fn origin(&self) -> &Origin {
        &self.header().template.origin
    }

    fn header_field(&self, field: Field) -> &str {
        let ends = &self.header().field_ends;
        let start = (field as usize).checked_sub(1).map_or(0, |previous| ends[previous]);
        text(&self.0.slice[start.into()..ends[field as usize].into()])
    }

    fn label_bytes(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let Header { template, field_ends: [.., start], labels_end, has_labels, .. } =
            self.header();
        labels::decode(match has_labels {
            true => &self.0.slice[usize::from(*start)..*labels_end as usize],
            false => &template.labels,
        })
    }
}

/// Reads bytes as text. Use it only for bytes whose UTF-8 was checked when the object was scanned.
fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

pub(crate) fn is_secret(resource: &ResourceInfo) -> bool {
    resource.group().is_empty() && resource.plural() == "secrets"
}

/// Hands [`Object::json`] to `serde_json` verbatim. For another format, [`decode`](Object::decode)
/// the object first, for instance as a `serde_json::Value`.
impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = self.json();
        let raw: &RawValue = serde_json::from_slice(&json).map_err(S::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object")
            .field("key", &self.key())
            .field("uid", &self.uid())
            .field("resource_version", &self.resource_version())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
