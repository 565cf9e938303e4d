#![no_main]

use std::sync::{Arc, LazyLock};

use fleetwatch_protobuf::{Converter, Error, Schema};
use serde_json::value::RawValue;

/// Between them they have every form of value, and a message that contains itself.
const KINDS: [(&str, &str); 6] = [
    ("v1", "Pod"),
    ("v1", "Secret"),
    ("v1", "Event"),
    ("apps/v1", "ControllerRevision"),
    ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ("scheduling.k8s.io/v1alpha3", "Workload"),
];

static SCHEMAS: LazyLock<[Arc<Schema>; 6]> =
    LazyLock::new(|| KINDS.map(|(version, kind)| Schema::find(37, version, kind).unwrap().into()));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [kind, size, body @ ..] = input else { return };
    let (at, size) = (usize::from(*kind) % KINDS.len(), usize::from(*size) + 1);
    let ((api_version, kind), schema) = (KINDS[at], &SCHEMAS[at]);

    let list_type = [field(1, api_version.as_bytes()), field(2, format!("{kind}List").as_bytes())];
    let items = [field(1, b""), field(2, body)].concat();
    let list = [b"k8s\0".to_vec(), field(1, &list_type.concat()), field(2, &items)].concat();
    let starts = [Converter::list, Converter::watch, Converter::list];
    for (start, response) in starts.into_iter().zip([body, body, &list]) {
        let whole = convert(start(schema.clone()), response, usize::MAX);
        assert_eq!(convert(start(schema.clone()), response, size), whole);
        if let (json, Ok(true)) = whole {
            for line in String::from_utf8(json).unwrap().lines() {
                serde_json::from_str::<&RawValue>(line).unwrap();
            }
        }
    }
});

fn convert(mut converter: Converter, body: &[u8], size: usize) -> (Vec<u8>, Result<bool, Error>) {
    let mut json = Vec::new();
    let outcome = body.chunks(size).try_for_each(|mut piece| {
        while converter.convert(&mut piece, &mut json)? {}
        Ok(())
    });
    (json, outcome.map(|()| converter.is_complete()))
}

/// A length may be padded, so each takes four bytes.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let length = [0, 7, 14, 21].map(|shift| (bytes.len() >> shift) as u8 & 0x7f | u8::from(shift < 21) << 7);
    [&[number << 3 | 2], &length[..], bytes].concat()
}
