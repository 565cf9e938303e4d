//! `cargo xtask protobuf` compares every kind with what the Go types write. These tests are about
//! input that Go does not write.

use std::sync::Arc;

use super::*;
use crate::tables::{MINORS, Tables};

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn field(number: u64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&varint(number << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

fn envelope(kind: &str, object: &[u8]) -> Vec<u8> {
    let type_meta = field(1, [field(1, "v1"), field(2, kind)].concat());
    [b"k8s\0".to_vec(), type_meta, field(2, object), field(3, ""), field(4, "")].concat()
}

fn list(items: &[Vec<u8>]) -> Vec<u8> {
    let items = items.iter().flat_map(|item| field(2, item));
    envelope("PodList", &Vec::from_iter(field(1, field(2, "7")).into_iter().chain(items)))
}

fn event(object: &[u8]) -> Vec<u8> {
    let event = [field(1, "ADDED"), field(2, field(1, envelope("Pod", object)))].concat();
    [(event.len() as u32).to_be_bytes().to_vec(), event].concat()
}

fn pod(name: impl AsRef<[u8]>) -> Vec<u8> {
    let manager = field(17, [field(1, "kubectl"), field(7, field(1, r#"{ "f:a": {} }"#))].concat());
    let metadata = [
        field(1, name),
        field(8, [8, 1]),
        field(11, [field(1, "a"), field(2, "b")].concat()),
        manager,
    ];
    [field(1, metadata.concat()), field(2, field(2, field(1, "main")))].concat()
}

fn pods() -> Arc<Schema> {
    Schema::find(34, "v1", "Pod").unwrap().without_managed_fields().into()
}

fn convert(mut converter: Converter, body: &[u8], piece: usize) -> (String, Result<bool, String>) {
    let mut json = Vec::new();
    let outcome = body.chunks(piece).try_for_each(|mut piece| {
        while converter.convert(&mut piece, &mut json)? {}
        Ok(())
    });
    let outcome =
        outcome.map(|()| converter.is_complete()).map_err(|error: Error| error.to_string());
    (String::from_utf8(json).unwrap(), outcome)
}

#[test]
fn every_message_of_every_version_has_a_schema() {
    for minor in MINORS {
        let tables = Tables::of(minor);
        let has_metadata = |name: &&str| tables.get(name).unwrap().1.contains(":metadata:");
        let kinds = Vec::from_iter(tables.names().filter(has_metadata));
        assert!(kinds.len() > 80, "1.{minor}");
        for (api_version, kind) in kinds.iter().map(|name| name.rsplit_once('.').unwrap()) {
            assert!(Schema::find(minor, api_version, kind).is_some(), "{kind} in 1.{minor}");
        }
    }
    assert_eq!(Tables::of(MINORS.end() + 1).names().count(), 0);
    assert!(Schema::find(99, "v1", "Pod").is_some());
    assert!(Schema::find(29, "v1", "Pod").is_none());
    assert!(Schema::find(34, "example.com/v1", "Pod").is_none());
}

#[test]
fn the_pieces_of_a_body_may_be_cut_anywhere() {
    let json = |name| {
        let rest = r#""labels":{"a":"b"}},"spec":{"containers":[{"name":"main","resources":{}}]},"status":{}"#;
        format!(r#""metadata":{{"name":"{name}","creationTimestamp":"1970-01-01T00:00:01Z",{rest}"#)
    };
    let long = "b".repeat(300);
    let (a, b) = (json("a"), json(&long));
    let listed = format!(
        r#"{{"kind":"PodList","apiVersion":"v1","metadata":{{"resourceVersion":"7"}},"items":[{{{a}}},{{{b}}}]}}"#
    );
    let watched = [a, b].map(|pod| {
        format!(r#"{{"type":"ADDED","object":{{"kind":"Pod","apiVersion":"v1",{pod}}}}}"#) + "\n"
    });
    let (list, watch) =
        (list(&[pod("a"), pod(&long)]), [event(&pod("a")), event(&pod(&long))].concat());
    for piece in 1..=watch.len() {
        assert_eq!(convert(Converter::list(pods()), &list, piece), (listed.clone(), Ok(true)));
        assert_eq!(convert(Converter::watch(pods()), &watch, piece), (watched.concat(), Ok(true)));
    }
    for end in 0..list.len() - 4 {
        assert_eq!(convert(Converter::list(pods()), &list[..end], 7).1, Ok(false));
    }
    assert_eq!(convert(Converter::watch(pods()), &watch[..watch.len() - 1], 7).1, Ok(false));
}

#[test]
fn what_cannot_be_converted_exactly_is_an_error_and_adds_nothing() {
    let metadata = |fields: &[Vec<u8>]| field(1, fields.concat());
    let label = |key| field(11, field(1, key));
    for (object, words) in [
        (field(2, field(63, "new")), "v1.PodSpec has the field number 63"),
        (field(2, field(1000, "")), "field number 1000"),
        (metadata(&[field(3, "a"), field(1, "a")]), "out of order"),
        (metadata(&[field(1, "a"), field(1, "b")]), "out of order"),
        (metadata(&[label("b"), label("a")]), "keys are out of order"),
        (metadata(&[vec![8, 1]]), "wrong wire type"),
        (metadata(&[field(8, [vec![8], varint(1 << 40)].concat())]), "time is out of range"),
        (vec![10, 5, 10], "longer than its message"),
        ([vec![10], vec![0xff; 11]].concat(), "ten bytes"),
        // Two bytes for each container, and many more in JSON.
        (field(2, field(2, "").repeat(1 << 20)), "larger than 16 MiB"),
    ] {
        let body = [event(&pod("a")), event(&object)].concat();
        let (json, outcome) = convert(Converter::watch(pods()), &body, body.len());
        assert!(outcome.as_ref().is_err_and(|error| error.contains(words)), "{words}: {outcome:?}");
        assert!(json.lines().count() == 1 && json.ends_with('\n'));
    }
    let other = convert(Converter::list(pods()), &envelope("NodeList", &field(1, "")), 9).1;
    assert!(other.unwrap_err().contains("another kind"));
    let claim = convert(Converter::watch(pods()), &u32::MAX.to_be_bytes(), 4).1;
    assert!(claim.unwrap_err().contains("larger than 16 MiB"));
}

#[test]
fn a_message_that_contains_itself_may_nest_only_so_deep() {
    let (api_version, kind) = ("scheduling.k8s.io/v1alpha3", "Workload");
    let schema = Schema::find(37, api_version, kind).unwrap();
    let convert = |levels| {
        let template = (0..levels).fold(Vec::new(), |inner, _| field(9, inner));
        let type_meta = field(1, [field(1, api_version), field(2, kind)].concat());
        let body = [b"k8s\0".to_vec(), type_meta, field(2, field(2, field(3, template)))].concat();
        schema.convert(&body, &mut Vec::new()).map_err(|error| error.to_string())
    };
    assert_eq!(convert(20), Ok(()));
    assert_eq!(convert(5000), Err("an object has more than 32 levels".into()));
}

#[test]
fn damaged_input_gives_an_error_or_json() {
    let (mut random, schema) =
        (fastrand::Rng::with_seed(1), Arc::new(Schema::find(37, "v1", "Pod").unwrap()));
    let (body, mut converted) = (list(&[pod(b"\xff\"<\0"), pod("b")]), 0);
    for _ in 0..20_000 {
        let mut damaged = body.clone();
        for _ in 0..random.usize(1..4) {
            damaged[random.usize(..body.len())] = random.u8(..);
        }
        if let (json, Ok(true)) =
            convert(Converter::list(schema.clone()), &damaged, random.usize(1..99))
        {
            serde_json::from_str::<serde_json::Value>(&json).expect(&json);
            converted += 1;
        }
    }
    assert!(converted > 100);
}
