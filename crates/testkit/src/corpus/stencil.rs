//! The JSON of a workload, with slots for what differs between its replicas.
//!
//! Building and serializing a tree for every object would take minutes in a debug build.

use std::{
    fmt::{self, Write},
    net::Ipv4Addr,
};

use fastrand::Rng;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::words;

/// A private-use character, which JSON leaves unescaped. A letter and a digit follow it.
pub(super) const MARK: char = '\u{e000}';

const DAY: u64 = 24 * 60 * 60;

/// Stands in a JSON string for something that each object has its own of.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    kind: u8,
    /// Tells apart slots of one kind that must differ.
    index: u8,
}

impl Slot {
    pub(super) const NAME: Self = Self::of(b'n');
    /// What follows the last dash of the name.
    pub(super) const ORDINAL: Self = Self::of(b'o');
    pub(super) const UUID: Self = Self::of(b'u');
    pub(super) const VERSION: Self = Self::of(b'v');
    pub(super) const SUFFIX: Self = Self::of(b's');
    pub(super) const NODE: Self = Self::of(b'N');
    pub(super) const HOST_IP: Self = Self::of(b'H');
    pub(super) const POD_IP: Self = Self::of(b'P');
    /// A time, which a higher index makes a little later.
    pub(super) const CREATED: Self = Self::of(b'c');
    /// As `CREATED`, and later in each version.
    pub(super) const CHANGED: Self = Self::of(b'C');
    /// 64 hexadecimal digits, new in each version.
    pub(super) const DIGEST: Self = Self::of(b'd');
    /// A number that each version raises. It must be the whole string, whose place it takes.
    pub(super) const COUNT: Self = Self::of(b'#');

    const fn of(kind: u8) -> Self {
        Self { kind, index: 0 }
    }

    pub(super) fn nth(self, index: usize) -> Self {
        Self { index: (index % 36) as u8, ..self }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = char::from_digit(self.index.into(), 36).ok_or(fmt::Error)?;
        write!(f, "{MARK}{}{index}", char::from(self.kind))
    }
}

impl Serialize for Slot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// All that sets one version of one object apart from the others of its stencil.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) name: String,
    pub(super) host: Ipv4Addr,
    pub(super) seed: u64,
    pub(super) resource_version: u64,
    pub(super) revision: u64,
}

/// The parts of an object, with slots in their strings.
pub(super) struct Draft<'a> {
    pub(super) kind: &'static str,
    pub(super) api_version: &'static str,
    pub(super) namespace: Option<&'a str>,
    /// Labels, annotations and the like; never empty.
    pub(super) metadata: Value,
    pub(super) managed_fields: [String; 2],
    pub(super) spec: Value,
    pub(super) status: Value,
}

pub(super) struct Stencil {
    pub(super) kind: &'static str,
    pub(super) api_version: &'static str,
    pub(super) namespace: Option<String>,
    /// Text, and the slot after it.
    pieces: Vec<(String, Slot)>,
    tail: String,
}

impl Stencil {
    pub(super) fn new(draft: Draft<'_>) -> Self {
        let Draft { kind, api_version, namespace, metadata, managed_fields, spec, status } = draft;
        let (name, uid, version, created) = (Slot::NAME, Slot::UUID, Slot::VERSION, Slot::CREATED);
        let place = namespace.map(|name| format!(r#""namespace":"{name}","#)).unwrap_or_default();
        let metadata = metadata.to_string();
        let (metadata, managed) = (&metadata[1..metadata.len() - 1], managed_fields.join(","));
        let text = format!(
            "\"metadata\":{{\"name\":\"{name}\",{place}\"uid\":\"{uid}\",\
             \"resourceVersion\":\"{version}\",\"generation\":1,\"creationTimestamp\":\"{created}\",\
             {metadata},\"managedFields\":[{managed}]}},\"spec\":{spec},\"status\":{status}"
        );

        let (mut pieces, mut rest) = (Vec::new(), &*text);
        while let Some((before, after)) = rest.split_once(MARK) {
            let index = u8::from_str_radix(&after[1..2], 36).expect("a slot has an index");
            let slot = Slot { kind: after.as_bytes()[0], index };
            let quote = usize::from(slot.kind == Slot::COUNT.kind);
            pieces.push((before[..before.len() - quote].to_owned(), slot));
            rest = &after[2 + quote..];
        }
        Self { kind, api_version, namespace: namespace.map(Into::into), pieces, tail: rest.into() }
    }

    /// Appends the object's members, other than `kind` and `apiVersion`.
    pub(super) fn fill(&self, identity: &Identity, out: &mut String) {
        for (text, slot) in &self.pieces {
            out.push_str(text);
            identity.write(*slot, out).expect("a string takes any text");
        }
        out.push_str(&self.tail);
    }
}

impl Identity {
    fn write(&self, slot: Slot, out: &mut String) -> fmt::Result {
        let salt = u64::from(slot.kind) << 8 | u64::from(slot.index);
        let random = |revision: u64| Rng::with_seed(self.seed ^ salt ^ revision << 16);
        match slot.kind {
            b'n' => out.write_str(&self.name),
            b'o' => out.write_str(self.name.rsplit('-').next().unwrap_or_default()),
            b'u' => out.write_str(&words::uuid(&mut random(0))),
            b'v' => write!(out, "{}", self.resource_version),
            b's' => out.write_str(&words::suffix(&mut random(0), 5)),
            b'N' => out.write_str(&words::node_name(self.host)),
            b'H' => write!(out, "{}", self.host),
            b'P' => write!(out, "{}", Ipv4Addr::from(0x6440_0000 | random(0).u32(..1 << 22))),
            b'c' => self.write_time(slot.index, 0, out),
            b'C' => self.write_time(slot.index, self.revision, out),
            b'd' => out.write_str(&words::digest(&mut random(self.revision))),
            _ => write!(out, "{}", self.revision),
        }
    }

    /// Months have 28 days here, which keeps the sums simple and every date valid.
    fn write_time(&self, step: u8, revision: u64, out: &mut String) -> fmt::Result {
        let (created, pace) = (self.seed % (90 * DAY), 1 + (self.seed >> 60));
        let time = created + u64::from(step) * pace + revision * (600 + pace * 37);
        let (days, hour, minute, second) =
            (time / DAY, time / 3600 % 24, time / 60 % 60, time % 60);
        let (year, month, day) = (2025 + days / 336, 1 + days / 28 % 12, 1 + days % 28);
        write!(out, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
    }
}
