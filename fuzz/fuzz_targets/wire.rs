#![no_main]

use fleetwatch::fuzzing::{self, Request};
use fleetwatch_fuzz::{Model, parse};

const ENVELOPES: [(Request, &str, &str); 3] = [
    (Request::List, r#"{"items":["#, "]}"),
    (Request::Watch, r#"{"type":"ADDED","object":"#, "}"),
    (Request::Watch, r#"{"object":"#, r#","type":"DELETED"}"#),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, body)) = input.split_first() else { return };
    let size = usize::from(size) + 1;
    for request in [Request::List, Request::Watch] {
        let whole = fuzzing::decode(request, [body]);
        assert_eq!(fuzzing::decode(request, body.chunks(size)).transcript, whole.transcript);
    }

    let is_json = parse(body).is_some();
    for (request, before, after) in ENVELOPES {
        let response = [before.as_bytes(), body, after.as_bytes()].concat();
        let decoded = fuzzing::decode(request, response.chunks(size));
        if is_json {
            assert!(decoded.is_complete && decoded.objects.len() <= 1, "{:?}", decoded.transcript);
            Model::default().check(body, decoded.objects.first());
        }
    }
});
