//! The envelopes of lists and events, in JSON and in Kubernetes' protobuf framing.

use serde_json::json;

use super::{Kind, Record};
use crate::scripted;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";
const METADATA_LIST: &str = "PartialObjectMetadataList";
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// How one response is written.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    kind: Kind,
    protobuf: bool,
    /// Only lists in protobuf can be.
    metadata_only: bool,
}

impl Encoding {
    /// Protobuf if the client prefers it and the records have it.
    pub(super) fn negotiate(kind: Kind, accept: &str, records: &[Record]) -> Self {
        let encoded = records.first().is_some_and(|record| record.protobuf.is_some());
        let protobuf = encoded && accept.starts_with(PROTOBUF);
        Self { kind, protobuf, metadata_only: protobuf && accept.contains(METADATA_LIST) }
    }

    pub(super) fn media_type(self, watch: bool) -> String {
        match (self.protobuf, watch) {
            (false, _) => "application/json".into(),
            (true, false) => PROTOBUF.into(),
            (true, true) => format!("{PROTOBUF};stream=watch"),
        }
    }

    /// What comes before the items of a page.
    pub(super) fn list_head(self, page: &[Record], version: u64, token: &str) -> Vec<u8> {
        let (kind, version) = (format!("{:?}List", self.kind), version.to_string());
        let api_version = self.kind.api_version();
        if !self.protobuf {
            let metadata = json!({"resourceVersion": version, "continue": token});
            let head = format!(r#"{{"kind":"{kind}","apiVersion":"{api_version}","metadata":"#);
            return format!(r#"{head}{metadata},"items":["#).into();
        }
        let metadata = field(1, [field(2, version), field(3, token)].concat());
        let lens = page.iter().map(|record| self.message(record).len());
        let items: usize = lens.map(|len| tag(2, len).len() + len).sum();
        [self.envelope(&kind, metadata.len() + items), metadata].concat()
    }

    pub(super) fn list_item(self, record: &Record, first: bool, out: &mut Vec<u8>) {
        if self.protobuf {
            out.extend(tag(2, self.message(record).len()));
            return out.extend_from_slice(self.message(record));
        }
        out.extend_from_slice(if first { b"{" } else { b",{" });
        // As from a real server, items of a built-in kind do not state their kind.
        let skipped = if self.kind == Kind::Release { 0 } else { 2 };
        let members = record.json[1..].splitn(skipped + 1, |&byte| byte == b',').last();
        out.extend_from_slice(members.unwrap_or_default());
    }

    pub(super) fn list_tail(self) -> &'static [u8] {
        if self.protobuf { b"" } else { b"]}\n" }
    }

    pub(super) fn event(self, event_type: &str, record: &Record, out: &mut Vec<u8>) {
        let object = if self.protobuf { self.message(record) } else { &record.json };
        self.frame(event_type, &format!("{:?}", self.kind), object, out);
    }

    pub(super) fn bookmark(self, version: u64, ends_list: bool, out: &mut Vec<u8>) {
        let (kind, version) = (format!("{:?}", self.kind), version.to_string());
        let object = if self.protobuf {
            let mark = field(12, [field(1, INITIAL_EVENTS_END), field(2, "true")].concat());
            field(1, [field(6, version), if ends_list { mark } else { Vec::new() }].concat())
        } else {
            let mut metadata = json!({"resourceVersion": version});
            if ends_list {
                metadata["annotations"] = json!({INITIAL_EVENTS_END: "true"});
            }
            let api_version = self.kind.api_version();
            json!({"kind": kind, "apiVersion": api_version, "metadata": metadata})
                .to_string()
                .into()
        };
        self.frame("BOOKMARK", &kind, &object, out);
    }

    pub(super) fn expiry(self, out: &mut Vec<u8>) {
        let status = if self.protobuf {
            let code = [vec![6 << 3], varint(410)].concat();
            [field(2, "Failure"), field(4, "Expired"), code].concat()
        } else {
            scripted::status(410, "Expired").to_string().into()
        };
        self.frame("ERROR", "Status", &status, out);
    }

    fn frame(self, event_type: &str, kind: &str, object: &[u8], out: &mut Vec<u8>) {
        if !self.protobuf {
            let parts = [br#"{"type":""#, event_type.as_bytes(), br#"","object":"#, object, b"}\n"];
            return parts.iter().for_each(|part| out.extend_from_slice(part));
        }
        let envelope = self.envelope(kind, object.len());
        let len = envelope.len() + object.len();
        let raw = tag(1, len);
        let head = [field(1, event_type), tag(2, raw.len() + len), raw, envelope].concat();
        out.extend(((head.len() + object.len()) as u32).to_be_bytes());
        out.extend(head);
        out.extend_from_slice(object);
    }

    /// A `runtime.Unknown`, up to the `len` bytes of its object.
    fn envelope(self, kind: &str, len: usize) -> Vec<u8> {
        let type_meta = match self.metadata_only {
            true => [field(1, "meta.k8s.io/v1"), field(2, METADATA_LIST)].concat(),
            false => [field(1, self.kind.api_version()), field(2, kind)].concat(),
        };
        [MAGIC, &field(1, type_meta), &tag(2, len)].concat()
    }

    fn message(self, record: &Record) -> &[u8] {
        let whole =
            record.protobuf.as_ref().expect("all records of a collection have protobuf, or none");
        if !self.metadata_only {
            return whole;
        }
        // The metadata is the first field, and its length follows its tag.
        let length = &whole[1..=1 + whole[1..].iter().take_while(|byte| **byte >= 0x80).count()];
        let size = length.iter().rfold(0, |size, byte| size << 7 | usize::from(byte & 0x7f));
        &whole[..1 + length.len() + size]
    }
}

fn field(number: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&tag(number, bytes.as_ref().len()), bytes.as_ref()].concat()
}

/// The start of a length-delimited field.
fn tag(number: u8, len: usize) -> Vec<u8> {
    [vec![number << 3 | 2], varint(len)].concat()
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}
