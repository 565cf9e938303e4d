#![no_main]

use fleetwatch::{Filter, Projection, fuzzing, internal::Field};

const POD: &[u8] = br#"{"metadata":{"name":"a","labels":{"a":"b"}},"spec":{"a":[{"a":"5m","b":[1,2.5]},
    {"a":"2020-01-01T00:00:00Z"},null,[]],"b":true}}"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    drop(Field::list(text));
    let Ok(filter) = text.parse::<Filter>() else { return };
    assert_eq!(filter.to_string().parse().as_ref(), Ok(&filter));
    drop(filter.matches(&fuzzing::pack(POD, &Projection::default()).unwrap()));
    // Whatever is plain is what a server would have made of the text.
    let mut rest = filter.clone();
    let plain = rest.split_plain(|_| true);
    if rest.is_empty() {
        assert_eq!(filter.to_string().parse(), Ok(plain));
    }
});
