//! Puts the gateway's version, names and marks into an object, and copies the rest as it is.

#[cfg(test)]
mod tests;

use std::{io::Write, sync::LazyLock};

use fleetwatch::{DeleteCause, internal::Json};
use memchr::memmem::Finder;

use crate::{json::append, members::CLUSTER_LABEL, version::Version};

const VERSION_ANNOTATION: &str = "fleetwatch.dev/resource-version";
const CAUSE_ANNOTATION: &str = "fleetwatch.dev/delete-cause";

/// The two ways in which a key that reads as `metadata` can show.
static SIGNS_OF_METADATA: LazyLock<[Finder<'static>; 2]> =
    LazyLock::new(|| [Finder::new(r#""metadata""#), Finder::new(r"\u00")]);

/// What changes in one object. A member cannot get its own values past these, however it spells or
/// repeats a key.
pub(super) struct Rewrite<'a> {
    pub(super) cluster: &'a str,
    pub(super) is_labelled: bool,
    pub(super) qualifies_names: bool,
    pub(super) qualifies_namespace: bool,
    pub(super) version: Version,
    pub(super) own_version: &'a str,
    pub(super) cause: Option<DeleteCause>,
}

impl Rewrite<'_> {
    /// Appends the whole object.
    pub(super) fn object(&self, json: &[u8], out: &mut Vec<u8>) {
        let mut entries = Json::new(json).entries();
        let Some((_, metadata)) = entries.find(is_metadata) else {
            return out.extend_from_slice(json);
        };
        let start = metadata.as_bytes().as_ptr().addr() - json.as_ptr().addr();
        let (before, after) = (&json[..start], &json[start + metadata.as_bytes().len()..]);
        out.extend_from_slice(before);
        self.metadata(metadata, out);
        if SIGNS_OF_METADATA.iter().all(|sign| sign.find(after).is_none()) {
            return out.extend_from_slice(after);
        }
        out.push(b',');
        entries.filter(|(key, _)| !is(*key, "metadata")).for_each(|entry| copy(entry, out));
        close(b"}", out);
    }

    /// Appends the object as a `PartialObjectMetadata`.
    pub(super) fn partial(&self, json: &[u8], api_version: &str, out: &mut Vec<u8>) {
        let metadata = Json::new(json).entries().find(is_metadata);
        let _ = write!(
            out,
            r#"{{"kind":"PartialObjectMetadata","apiVersion":"{api_version}","metadata":"#
        );
        self.metadata(metadata.map_or(Json::new(b"{}"), |(_, metadata)| metadata), out);
        out.push(b'}');
    }

    fn metadata(&self, metadata: Json<'_>, out: &mut Vec<u8>) {
        let (mut labels, mut annotations) = (None, None);
        out.push(b'{');
        for (key, value) in metadata.entries() {
            match key.text().as_deref() {
                Some("resourceVersion") => {}
                Some("annotations") => annotations = Some(value),
                Some("labels") if self.is_labelled => labels = Some(value),
                Some("name") if self.qualifies_names => self.qualify((key, value), out),
                Some("namespace") if self.qualifies_namespace && !is(value, "") => {
                    self.qualify((key, value), out)
                }
                Some("ownerReferences") if self.qualifies_names && is_array(value) => {
                    self.owners(value, out);
                }
                _ => copy((key, value), out),
            }
        }
        if self.is_labelled {
            out.extend_from_slice(br#""labels":{"#);
            copy_except(labels, &[CLUSTER_LABEL], out);
            entry(CLUSTER_LABEL, &self.cluster, out);
            close(b"},", out);
        }
        out.extend_from_slice(br#""annotations":{"#);
        copy_except(annotations, &[VERSION_ANNOTATION, CAUSE_ANNOTATION], out);
        self.cause.iter().for_each(|cause| entry(CAUSE_ANNOTATION, cause, out));
        entry(VERSION_ANNOTATION, &self.own_version, out);
        close(b"},", out);
        let _ = write!(out, r#""resourceVersion":"{}"}}"#, self.version);
    }

    fn owners(&self, owners: Json<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(br#""ownerReferences":["#);
        for owner in owners.elements() {
            out.push(b'{');
            for (key, value) in owner.entries() {
                if is(key, "name") {
                    self.qualify((key, value), out)
                } else {
                    copy((key, value), out)
                }
            }
            close(b"},", out);
        }
        close(b"],", out);
    }

    /// Appends an entry, with the cluster's name joined to its value.
    fn qualify(&self, (key, value): (Json<'_>, Json<'_>), out: &mut Vec<u8>) {
        let Some(unclosed) = value.as_bytes().strip_suffix(b"\"") else { return };
        out.extend_from_slice(key.as_bytes());
        out.push(b':');
        out.extend_from_slice(unclosed);
        let opening_quote = out.len();
        append(out, &self.cluster);
        out[opening_quote] = b'@';
        out.push(b',');
    }
}

fn is(string: Json<'_>, text: &str) -> bool {
    string.text().is_some_and(|own| own == text)
}

fn is_array(value: Json<'_>) -> bool {
    value.as_bytes().starts_with(b"[")
}

fn is_metadata((key, value): &(Json<'_>, Json<'_>)) -> bool {
    value.as_bytes().starts_with(b"{") && is(*key, "metadata")
}

// Each entry is written with a comma after it, and `close` takes back the last.

fn copy((key, value): (Json<'_>, Json<'_>), out: &mut Vec<u8>) {
    out.extend_from_slice(key.as_bytes());
    out.push(b':');
    out.extend_from_slice(value.as_bytes());
    out.push(b',');
}

fn copy_except(map: Option<Json<'_>>, keys: &[&str], out: &mut Vec<u8>) {
    for (key, value) in map.into_iter().flat_map(Json::entries) {
        if key.text().is_none_or(|key| !keys.contains(&&*key)) {
            copy((key, value), out);
        }
    }
}

fn entry(key: &str, value: &impl serde::Serialize, out: &mut Vec<u8>) {
    append(out, &key);
    out.push(b':');
    append(out, value);
    out.push(b',');
}

fn close(ending: &[u8], out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(ending);
}
