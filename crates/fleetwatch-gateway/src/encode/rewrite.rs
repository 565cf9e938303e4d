//! Puts the gateway's version, names and marks into an object, and copies the rest as it is.

use std::{io::Write, sync::LazyLock};

use fleetwatch::DeleteCause;
use memchr::memmem::Finder;

use super::{
    append,
    members::{elements, later_members, members, split_at_object},
};
use crate::{index::Version, selection::CLUSTER_LABEL};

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
    pub(super) is_qualified: bool,
    pub(super) version: Version,
    pub(super) own_version: &'a str,
    pub(super) cause: Option<DeleteCause>,
}

impl Rewrite<'_> {
    /// Appends the whole object.
    pub(super) fn object(&self, json: &[u8], out: &mut Vec<u8>) {
        let Some((before, metadata)) = split_at_object(json, b"metadata") else {
            return out.extend_from_slice(json);
        };
        out.extend_from_slice(before);
        let rest = self.metadata(metadata, out);
        if SIGNS_OF_METADATA.iter().all(|sign| sign.find(rest).is_none()) {
            return out.extend_from_slice(rest);
        }
        for member in later_members(rest).filter(|member| *member.key() != *b"metadata") {
            out.push(b',');
            out.extend_from_slice(member.whole);
        }
        out.push(b'}');
    }

    /// Appends the object as a `PartialObjectMetadata`.
    pub(super) fn partial(&self, json: &[u8], api_version: &str, out: &mut Vec<u8>) {
        let metadata = split_at_object(json, b"metadata").map(|(_, metadata)| metadata);
        let _ = write!(
            out,
            r#"{{"kind":"PartialObjectMetadata","apiVersion":"{api_version}","metadata":"#
        );
        self.metadata(metadata.unwrap_or(b"{}"), out);
        out.push(b'}');
    }

    /// Appends the metadata with which `json` starts, and returns what follows it. With
    /// `managedFields` it is nearly half of a pod, so it is read only once.
    fn metadata<'a>(&self, json: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        let (mut labels, mut annotations) = (&b""[..], &b""[..]);
        let mut unread = members(json);
        out.push(b'{');
        for member in &mut unread {
            match &*member.key() {
                b"resourceVersion" => {}
                b"annotations" => annotations = member.value,
                b"labels" if self.is_labelled => labels = member.value,
                b"name" if self.is_qualified => self.name(member.value, out),
                b"ownerReferences" if self.is_qualified && member.value.starts_with(b"[") => {
                    self.owners(member.value, out);
                }
                _ => copy(member.whole, out),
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
        unread.after()
    }

    fn owners(&self, json: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(br#""ownerReferences":["#);
        for owner in elements(json) {
            out.push(b'{');
            for member in members(owner.value) {
                match &*member.key() {
                    b"name" => self.name(member.value, out),
                    _ => copy(member.whole, out),
                }
            }
            close(b"},", out);
        }
        close(b"],", out);
    }

    /// Appends the member `name`, with the cluster's name joined to that in `json`.
    fn name(&self, json: &[u8], out: &mut Vec<u8>) {
        let Some(unclosed) = json.strip_suffix(b"\"") else { return };
        out.extend_from_slice(br#""name":"#);
        out.extend_from_slice(unclosed);
        let opening_quote = out.len();
        append(out, &self.cluster);
        out[opening_quote] = b'@';
        out.push(b',');
    }
}

// Each member is written with a comma after it, and `close` takes back the last.

fn copy(member: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(member);
    out.push(b',');
}

fn copy_except(json: &[u8], keys: &[&str], out: &mut Vec<u8>) {
    for member in members(json) {
        let key = member.key();
        if keys.iter().all(|own| *own.as_bytes() != *key) {
            copy(member.whole, out);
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
