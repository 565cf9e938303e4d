//! Seeded documents and ready-made parts for tests.

use std::{collections::BTreeSet, fmt::Write, sync::Arc};

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use kube::core::ApiResource;
use serde_json::{Map, Value, json};

use super::{Packer, Projection};
use crate::ResourceInfo;

/// Keys that the scanner treats specially somewhere, or that need escaping in a pointer.
const KEYS: [&str; 14] = [
    "spec", "status", "a", "b", "0", "1", "", "a/b", "~", "é\"", "name", "kind", "metadata",
    "labels",
];

const CHARACTERS: [char; 22] = [
    'a', 'b', 'c', 'u', ' ', '!', '"', '\\', '/', '{', '}', '[', ']', ',', ':', '\n', '\0', '\x7f',
    'é', 'ܢ', '\u{2028}', '😀',
];

pub(crate) fn pods() -> ResourceInfo {
    ResourceInfo::plain(&ApiResource::erase::<Pod>(&()), true)
}

pub(crate) fn packer(projection: Projection) -> Packer {
    Packer::new(&Arc::default(), "eu-1".into(), pods(), projection)
}

/// Runs a property for each seed, and names the one that fails.
pub(crate) fn for_seeds(count: u64, property: impl Fn(&mut Rng)) {
    for seed in 0..count {
        let run = std::panic::AssertUnwindSafe(|| property(&mut Rng::with_seed(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "failed with seed {seed}");
    }
}

pub(crate) fn text(random: &mut Rng) -> String {
    let len = if random.u8(..8) == 0 { random.usize(..150) } else { random.usize(..12) };
    (0..len).filter_map(|_| random.choice(CHARACTERS)).collect()
}

pub(crate) fn value(random: &mut Rng, depth: usize) -> Value {
    match random.u8(..if depth == 0 { 6 } else { 11 }) {
        0 => random.choice([json!(null), json!(true), json!(false), json!(0)]).unwrap(),
        1 => json!(random.i64(..) >> random.u8(..64)),
        2 => random.choice([json!(u64::MAX), json!(-0.5), json!(1e21), json!(2.5e-7)]).unwrap(),
        3..6 => json!(text(random)),
        6..8 => (0..random.usize(..4)).map(|_| value(random, depth - 1)).collect(),
        _ => members(random, depth - 1).into(),
    }
}

fn members(random: &mut Rng, depth: usize) -> Map<String, Value> {
    (0..random.usize(..6))
        .map(|_| (random.choice(KEYS).unwrap().to_owned(), value(random, depth)))
        .collect()
}

/// An object with usable metadata and arbitrary contents.
pub(crate) fn object(random: &mut Rng) -> Value {
    let mut object = Value::from(members(random, 4));
    let mut metadata = members(random, 2);
    metadata.insert("name".into(), format!("n{}", text(random)).into());
    metadata.remove("labels");
    for key in ["namespace", "uid", "resourceVersion"] {
        if random.u8(..4) > 0 {
            metadata.insert(key.into(), text(random).into());
        }
    }
    if random.bool() {
        let labels = (0..random.usize(..5)).map(|_| (text(random), text(random))).collect();
        metadata.insert("labels".into(), labels);
    }
    if random.bool() {
        metadata.insert("managedFields".into(), value(random, 4));
    }
    object["metadata"] = metadata.into();
    object
}

/// Writes a value with its keys in any order, needless escapes and, half the time, whitespace.
pub(crate) fn spell(random: &mut Rng, value: &Value) -> String {
    let mut speller = Speller { spaces: random.bool(), random, out: String::new() };
    speller.value(value);
    speller.out
}

struct Speller<'a> {
    random: &'a mut Rng,
    spaces: bool,
    out: String,
}

impl Speller<'_> {
    fn value(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.string(text),
            Value::Array(values) => {
                self.container("[]", values.iter().map(|v| (None, v)).collect())
            }
            Value::Object(map) => {
                let mut members: Vec<_> = map.iter().map(|(key, v)| (Some(&**key), v)).collect();
                self.random.shuffle(&mut members);
                self.container("{}", members);
            }
            scalar => self.token(&scalar.to_string()),
        }
    }

    fn container(&mut self, brackets: &str, members: Vec<(Option<&str>, &Value)>) {
        self.token(&brackets[..1]);
        for (index, (key, value)) in members.into_iter().enumerate() {
            if index > 0 {
                self.token(",");
            }
            if let Some(key) = key {
                self.string(key);
                self.token(":");
            }
            self.value(value);
        }
        self.token(&brackets[1..]);
    }

    fn string(&mut self, text: &str) {
        self.token("\"");
        for c in text.chars() {
            match c {
                _ if c < ' ' || self.random.u8(..24) == 0 => {
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        write!(self.out, "\\u{unit:04x}").unwrap();
                    }
                }
                '"' | '\\' => self.out.extend(['\\', c]),
                _ => self.out.push(c),
            }
        }
        self.out.push('"');
    }

    fn token(&mut self, token: &str) {
        while self.spaces && self.random.u8(..3) == 0 {
            self.out.extend(self.random.choice([' ', '\n', '\r', '\t']));
        }
        self.out.push_str(token);
    }
}

/// Cuts bytes into pieces, which may be empty, tiny or large.
pub(crate) fn split<'a>(random: &mut Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
    let longest = random.choice([1, 3, 20, 200, 20_000]).unwrap();
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        pieces.extend(bytes.split_off(..random.usize(..=longest).min(bytes.len())));
    }
    pieces
}

/// Replaces, inserts or removes one byte.
pub(crate) fn damage(random: &mut Rng, bytes: &mut Vec<u8>) {
    let at = random.usize(..bytes.len());
    let byte = random.choice(*b"{}[]\",:\\ \n0-+.eEut\x01\xff").unwrap();
    match random.u8(..3) {
        0 => bytes[at] = byte,
        1 => bytes.insert(at, byte),
        _ => drop(bytes.remove(at)),
    }
}

/// A pointer into `value` that usually leads somewhere.
pub(crate) fn pointer(random: &mut Rng, mut value: &Value) -> String {
    let mut pointer = String::new();
    loop {
        let member = match value {
            Value::Object(map) => random.choice(map).map(|(key, v)| (key.clone(), v)),
            Value::Array(all) => {
                random.choice(all.iter().enumerate()).map(|(i, v)| (i.to_string(), v))
            }
            _ => None,
        };
        let stray = || (random.choice(KEYS).unwrap().to_owned(), &Value::Null);
        let key;
        (key, value) = member.unwrap_or_else(stray);
        write!(pointer, "/{}", key.replace('~', "~0").replace('/', "~1")).unwrap();
        if random.u8(..if value.is_object() || value.is_array() { 3 } else { 1 }) == 0
            && random.u8(..8) > 0
        {
            return pointer;
        }
    }
}

/// A projection as it was asked for, applied the slow and obvious way.
pub(crate) struct Model {
    pub(crate) projection: Projection,
    metadata_only: bool,
    dropped: BTreeSet<String>,
}

impl Model {
    pub(crate) fn new(random: &mut Rng, example: &Value) -> Self {
        let (mut projection, mut dropped) = (Projection::default(), BTreeSet::new());
        for _ in 0..random.usize(..5) {
            let pointer = pointer(random, example);
            if let Ok(narrower) = projection.clone().drop_field(&pointer) {
                projection = narrower;
                dropped.insert(pointer);
            }
        }
        let metadata_only = random.u8(..4) == 0;
        if metadata_only {
            projection = projection.metadata_only();
        }
        match random.bool() {
            true => projection = projection.keep_managed_fields(),
            false => drop(dropped.insert("/metadata/managedFields".into())),
        }
        Self { projection, metadata_only, dropped }
    }

    pub(crate) fn keeps(&self, pointer: &str) -> bool {
        let within = |outer: &str| format!("{pointer}/").starts_with(&format!("{outer}/"));
        (within("/metadata") || !self.metadata_only) && !self.dropped.iter().any(|p| within(p))
    }

    pub(crate) fn apply(&self, object: &Value) -> Value {
        let mut kept = self.prune(object, "");
        kept["kind"] = "Pod".into();
        kept["apiVersion"] = "v1".into();
        kept
    }

    fn prune(&self, value: &Value, at: &str) -> Value {
        let member = |key: &str, value| {
            let at = format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
            self.keeps(&at).then(|| self.prune(value, &at))
        };
        match value {
            Value::Object(map) => {
                map.iter().filter_map(|(k, v)| Some((k, member(k, v)?))).collect()
            }
            Value::Array(all) => {
                (0..).zip(all).filter_map(|(i, v)| member(&i.to_string(), v)).collect()
            }
            scalar => scalar.clone(),
        }
    }
}
