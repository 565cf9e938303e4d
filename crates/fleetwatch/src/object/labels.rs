//! Labels in an object's header: key, value, key, value, each after a number in LEB128.
//!
//! For a value the number is its length. For a key it is an index in [`WELL_KNOWN`], with no text
//! after it, or else its length added to the length of that table.

use std::iter;

use smallvec::SmallVec;

use super::{Json, varint};

/// Keys that Kubernetes sets or recommends, sorted. Spelled out, they would be most of a header.
/// Saved caches depend on this table, so a change to it needs a new version of their format.
pub(super) const WELL_KNOWN: [&str; 28] = [
    "app.kubernetes.io/component",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/name",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/version",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "controller-revision-hash",
    "controller-uid",
    "endpointslice.kubernetes.io/managed-by",
    "helm.sh/chart",
    "job-name",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/metadata.name",
    "kubernetes.io/os",
    "kubernetes.io/service-name",
    "node.kubernetes.io/instance-type",
    "pod-template-generation",
    "pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Appends the labels in a compact JSON object, sorted by key. Values other than strings are left out.
pub(super) fn encode(json: &[u8], out: &mut Vec<u8>) {
    let entries = Json::new(json).entries();
    let mut labels: SmallVec<[_; 16]> =
        entries.filter_map(|(key, value)| Some((key.text()?, value.text()))).collect();
    if !labels.is_sorted_by(|a, b| a.0 < b.0) {
        // Of two equal keys the later counts.
        labels.reverse();
        labels.sort_by(|a, b| a.0.cmp(&b.0));
        labels.dedup_by(|a, b| a.0 == b.0);
    }
    for (key, value) in &labels {
        let Some(value) = value else { continue };
        match WELL_KNOWN.binary_search(&&**key) {
            Ok(index) => put(index, "", out),
            Err(_) => put(WELL_KNOWN.len() + key.len(), key, out),
        }
        put(value.len(), value, out);
    }
}

/// The keys and values, as the bytes of their UTF-8.
pub(super) fn decode(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    iter::from_fn(move || {
        let number = varint::take(&mut bytes)?;
        let key = match WELL_KNOWN.get(number) {
            Some(key) => key.as_bytes(),
            None => bytes.split_off(..number - WELL_KNOWN.len())?,
        };
        let len = varint::take(&mut bytes)?;
        Some((key, bytes.split_off(..len)?))
    })
}

fn put(number: usize, text: &str, out: &mut Vec<u8>) {
    varint::put(number, out);
    out.extend_from_slice(text.as_bytes());
}
