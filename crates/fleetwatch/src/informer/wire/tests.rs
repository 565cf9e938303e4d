use std::iter;

use serde_json::{Value, json};

use super::*;
use crate::object::fixtures::{self, Model, for_seeds, packer, pods};

const MIB: usize = 1 << 20;

fn list() -> Decoder {
    Decoder::list(&pods(), &Projection::default())
}

fn watch() -> Decoder {
    Decoder::watch(&pods(), &Projection::default())
}

/// Feeds the chunks, checks that memory stays bounded, and describes each frame.
fn frames(
    decoder: &mut Decoder,
    chunks: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> Result<Vec<Value>, Error> {
    let (mut packer, mut frames) = (packer(Projection::default()), Vec::new());
    for chunk in chunks {
        decoder.push(Bytes::copy_from_slice(chunk.as_ref()));
        while let Some(frame) = decoder.next()? {
            frames.push(match frame {
                Frame::Object(change, scanned) => {
                    let object = packer.pack(&scanned);
                    assert_eq!(
                        (scanned.name(), scanned.namespace(), scanned.uid(), scanned.digest()),
                        (object.name(), object.namespace(), object.uid(), object.digest()),
                    );
                    assert_eq!(scanned.resource_version(), object.resource_version());
                    json!([format!("{change:?}"), object.decode::<Value>().unwrap_or_default()])
                }
                Frame::Bookmark { resource_version, initial_events_end } => {
                    json!(["Bookmark", resource_version, initial_events_end])
                }
                Frame::Error(status) => json!(["Error", status.code, status.message]),
                Frame::Skipped { change, namespace, name, resource_version, error } => {
                    let change = format!("Skipped {change:?}");
                    json!([change, namespace, name, resource_version, error.message()])
                }
            });
        }
        assert!(decoder.scanner.buffered_bytes() <= MAX_OBJECT_BYTES + MIB);
    }
    Ok(frames)
}

fn added(name: &str) -> Value {
    json!(["Added", {"kind": "Pod", "apiVersion": "v1", "metadata": {"name": name}}])
}

fn list_error(body: &str) -> Error {
    let mut decoder = list();
    frames(&mut decoder, [body]).and_then(|_| decoder.finish_list()).unwrap_err()
}

#[test]
fn a_list_agrees_with_serde_json_however_it_is_spelled_and_split() {
    for_seeds(400, |random| {
        let items: Vec<_> = (0..random.usize(..4)).map(|_| fixtures::object(random)).collect();
        let model = Model::new(random, items.first().unwrap_or(&Value::Null));
        let token = fixtures::text(random);
        let metadata = json!({"resourceVersion": "7", "continue": token, "remainingItemCount": 3});
        let other = fixtures::value(random, 3);
        let page = json!({"kind": "PodList", "metadata": metadata, "items": items, "other": other});
        let body = fixtures::spell(random, &page) + "\n";

        let mut decoder = Decoder::list(&pods(), &model.projection);
        let found = frames(&mut decoder, fixtures::split(random, body.as_bytes())).unwrap();
        assert_eq!(found, Vec::from_iter(items.iter().map(|i| json!(["Added", model.apply(i)]))));
        let continue_token = Some(token).filter(|token| !token.is_empty());
        assert_eq!(
            decoder.finish_list(),
            Ok(ListEnd {
                kind: Some("PodList".into()),
                resource_version: "7".into(),
                continue_token
            })
        );
    });
}

#[test]
fn a_watch_agrees_with_serde_json_however_it_is_spelled_and_split() {
    for_seeds(400, |random| {
        let object = fixtures::object(random);
        let model = Model::new(random, &object);
        let annotations = json!({"k8s.io/initial-events-end": "true"});
        let bookmark = json!({"metadata": {"resourceVersion": "9", "annotations": annotations}});
        let status = json!({"kind": "Status", "metadata": {}, "code": 410, "message": "too old"});
        let mut events = [
            ("ADDED", &object, json!(["Added", model.apply(&object)])),
            ("MODIFIED", &object, json!(["Modified", model.apply(&object)])),
            ("DELETED", &object, json!(["Deleted", model.apply(&object)])),
            ("BOOKMARK", &bookmark, json!(["Bookmark", "9", true])),
            (
                "BOOKMARK",
                &json!({"metadata": {"resourceVersion": "8"}}),
                json!(["Bookmark", "8", false]),
            ),
            ("ERROR", &status, json!(["Error", 410, "too old"])),
        ];
        random.shuffle(&mut events);
        let body: String = (events.iter())
            .map(|(kind, object, _)| {
                fixtures::spell(random, &json!({"type": kind, "object": object}))
            })
            .collect();

        let projection = model.projection.clone().drop_field("/metadata/annotations").unwrap();
        let mut decoder = Decoder::watch(&pods(), &projection);
        let found = frames(&mut decoder, fixtures::split(random, body.as_bytes())).unwrap();
        assert_eq!(found, events.map(|(.., frame)| frame));
        assert_eq!(decoder.finish_watch(), Ok(()));
    });
}

#[test]
fn how_damaged_input_is_split_does_not_change_the_outcome() {
    for_seeds(1500, |random| {
        let objects = [fixtures::object(random), fixtures::object(random)];
        let (new, document): (fn() -> Decoder, _) = match random.bool() {
            true => (list, json!({"items": objects})),
            false => (watch, json!({"type": "ADDED", "object": objects[0]})),
        };
        let mut body = fixtures::spell(random, &document).into_bytes();
        (0..random.usize(1..4)).for_each(|_| fixtures::damage(random, &mut body));
        assert_eq!(frames(&mut new(), fixtures::split(random, &body)), frames(&mut new(), [&body]));
    });
}

#[test]
fn an_object_has_one_digest_in_a_list_and_in_a_watch() {
    let digest = |mut decoder: Decoder, body: &'static str| {
        decoder.push(body.into());
        let Ok(Some(Frame::Object(_, scanned))) = decoder.next() else { panic!("no object") };
        scanned.digest()
    };
    let listed = digest(list(), r#"{"items":[{"metadata":{"name":"a"},"spec":{}}]}"#);
    let event = r#"{"object": {"kind": "Pod", "metadata": {"name": "a", "managedFields": []},
                               "spec": { }}, "type": "ADDED"}"#;
    assert_eq!(digest(watch(), event), listed);
}

#[test]
fn an_empty_list_may_have_null_items_or_none() {
    for body in [r#"{"items":null}"#, r#"{"items":[],"metadata":null}"#, r#"{"kind":"PodList"}"#] {
        let mut decoder = list();
        assert_eq!(frames(&mut decoder, [body]), Ok(vec![]));
        assert_eq!(ListEnd { kind: None, ..decoder.finish_list().unwrap() }, ListEnd::default());
    }
}

#[test]
fn what_is_not_a_list_is_never_taken_for_an_empty_one() {
    let long_token =
        format!(r#"{{"items":[],"metadata":{{"continue":"{}"}}}}"#, "x".repeat(70_000));
    for (body, cause) in [
        ("", "it is empty"),
        ("\n<!DOCTYPE html><h1>Bad gateway</h1>", "HTML"),
        ("upstream connect error", "not a JSON object"),
        ("[]", "not a JSON object"),
        ("{}", "not a list"),
        (r#"{"kind":"Status","metadata":{},"code":500}"#, "not a list"),
        (r#"{"items":{}}"#, "not an array"),
        (r#"{"items":[]}{}"#, "more follows"),
        (r#"{"items":[,]}"#, "malformed JSON"),
        (r#"{"items":[{},]}"#, "malformed JSON"),
        (r#"{"items":[],"metadata":{"resourceVersion":7}}"#, "its metadata"),
        (&long_token, "64 KiB"),
    ] {
        let error = list_error(body);
        assert_eq!(error.reason(), Reason::InvalidResponse);
        assert!(
            error.message().contains(cause) && error.message().contains("list of pods"),
            "{error}"
        );
    }
}

#[test]
fn what_is_not_an_event_ends_a_watch() {
    for (body, cause) in [
        ("<html>", "HTML"),
        (r#"{"kind":"Status","code":500}"#, "lacks its type or object"),
        (r#"{"type":"ADDED","object":{}}{"type":"ADDED"}"#, "lacks its type or object"),
        (r#"{"type":"RENAMED","object":{}}"#, "unknown type"),
        (r#"{"type":"ADDED","object":{},"type":"ERROR"}"#, "two types"),
        (r#"{"type":"BOOKMARK","object":{}}"#, "no version"),
        (r#"{"type":"ERROR","object":"no"}"#, "no Status"),
    ] {
        let error = frames(&mut watch(), [body]).unwrap_err();
        assert_eq!(error.reason(), Reason::InvalidResponse);
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_response_cut_short_anywhere_is_an_error() {
    let page = r#"{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"a"}}]}"#;
    for len in 1..page.len() {
        assert!(list_error(&page[..len]).message().contains("ends in the middle"));
    }
    let event = r#"{"type":"ADDED","object":{"metadata":{"name":"a"}}}"#;
    for len in 1..event.len() {
        let mut decoder = watch();
        assert_eq!(frames(&mut decoder, [&event[..len]]), Ok(vec![]));
        assert!(decoder.finish_watch().is_err());
    }
}

#[test]
fn an_unusable_item_is_skipped_and_the_rest_is_read() {
    let body = r#"{"items":[null,{"metadata":{"namespace":"b"}},{"metadata":{"name":"a"}}]}"#;
    let why = "the object has no metadata.name";
    let skipped = |namespace: Option<&str>| json!(["Skipped Added", namespace, null, null, why]);
    assert_eq!(
        frames(&mut list(), [body]).unwrap(),
        [skipped(None), skipped(Some("b")), added("a")]
    );
}

#[test]
fn the_size_limit_is_exact() {
    for (size, change) in [(16 * MIB, "Added"), (16 * MIB + 1, "Skipped Added")] {
        let (head, tail) = (r#"{"metadata":{"name":"a"},"data":""#, r#""}"#);
        let data = "x".repeat(size - head.len() - tail.len());
        let found = frames(&mut list(), [r#"{"items":["#, head, &data, tail]).unwrap();
        assert_eq!(found[0][0], change);
    }
}

#[test]
fn an_oversized_object_is_named_though_its_metadata_comes_last() {
    let (mut decoder, filler) = (watch(), "x".repeat(MIB));
    let start = iter::once(r#"{"object":{"data":""#).chain(iter::repeat_n(&*filler, 17));
    assert_eq!(frames(&mut decoder, start), Ok(vec![]));
    assert!(decoder.scanner.buffered_bytes() < 1024);

    let rest = r#"","metadata":{"name":"big","namespace":"b","resourceVersion":"5"}},"type":"DELETED"}
                  {"type":"ADDED","object":{"metadata":{"name":"a"}}}"#;
    let why = "the object is larger than the limit of 16 MiB";
    let skipped = json!(["Skipped Deleted", "b", "big", "5", why]);
    assert_eq!(frames(&mut decoder, [rest]).unwrap(), [skipped, added("a")]);
}

#[test]
fn an_object_of_any_depth_is_skipped_and_named() {
    let (open, close) = (r#"[{"]":"#.repeat(100_000), "}]".repeat(100_000));
    let rest = r#","metadata":{"name":"deep"}},{"metadata":{"name":"a"}}]}"#;
    let found = frames(&mut list(), [r#"{"items":[{"spec":"#, &open, "1", &close, rest]).unwrap();
    let why = "the object is nested deeper than the limit of 512 levels";
    assert_eq!(found, [json!(["Skipped Added", null, "deep", null, why]), added("a")]);
}

#[test]
fn an_endless_value_ends_the_response() {
    let filler = "x".repeat(MIB);
    for start in [r#"{"items":[{"data":""#, r#"{"items":[{""#, r#"{""#, r#"{"metadata":""#] {
        let mut decoder = list();
        // Spares the test most of the way to the limit.
        decoder.bytes_since_frame = MAX_BYTES_BETWEEN_FRAMES - 2 * MIB;
        let error = frames(&mut decoder, iter::once(start).chain(iter::repeat_n(&*filler, 3)));
        assert!(error.unwrap_err().message().contains("no object ends within 256 MiB"));
    }
}

#[test]
fn an_idle_watch_holds_neither_its_chunk_nor_a_buffer() {
    let object = json!({"metadata": {"name": "a"}, "data": "x".repeat(100_000)});
    let chunk = Bytes::from(format!("{{\"type\":\"ADDED\",\"object\":{object}}}\n"));
    let mut decoder = watch();
    decoder.push(chunk.clone());
    assert!(matches!(decoder.next(), Ok(Some(Frame::Object(..)))));
    assert!(matches!(decoder.next(), Ok(None)));
    assert!(chunk.is_unique());
    assert_eq!(decoder.scanner.buffered_bytes(), 0);
}

#[test]
fn a_cached_object_does_not_pin_the_response_that_it_came_in() {
    let items = Vec::from_iter((0..500).map(|n| json!({"metadata": {"name": format!("pod-{n}")}})));
    let chunk = Bytes::from(json!({"items": items}).to_string());
    let mut decoder = list();
    decoder.push(chunk.clone());
    let Ok(Some(Frame::Object(_, scanned))) = decoder.next() else { panic!("no object") };
    let object = packer(Projection::default()).pack(&scanned);
    drop(decoder);
    assert!(chunk.is_unique());
    assert!(object.name() == "pod-0" && object.packed_bytes() < 256);
}

#[test]
fn the_limit_on_an_endless_value_starts_anew_with_each_frame() {
    let mut decoder = list();
    decoder.bytes_since_frame = MAX_BYTES_BETWEEN_FRAMES - MIB;
    let start = r#"{"items":[{"metadata":{"name":"a"}},{"data":""#;
    assert_eq!(frames(&mut decoder, [start, &"x".repeat(2 * MIB)]), Ok(vec![added("a")]));
}
