//! What a real server cannot be asked. The gateway's tests of tables compare the dialect itself with one.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::*;

fn first(path: &str, json: &str) -> Option<String> {
    let path = path.parse::<JsonPath>().unwrap();
    path.first(Json::new(json.as_bytes()))
        .map(|node| String::from_utf8_lossy(node.as_bytes()).into())
}

fn nested_arrays(depth: usize) -> String {
    format!(r#"{{"a":{}{{"leaf":7}}{}}}"#, "[".repeat(depth), "]".repeat(depth))
}

#[test]
fn a_path_that_multiplies_its_work_gives_up() {
    let doubling =
        |depth| first(&format!(".a{}.leaf", "[0,0]".repeat(depth)), &nested_arrays(depth));
    assert_eq!(doubling(4).as_deref(), Some("7"));
    assert_eq!(doubling(100), None);
    assert_eq!(first(&"..[0]".repeat(30), &nested_arrays(500)), None);
}

#[test]
fn a_path_reaches_deeper_than_a_decoded_tree_could() {
    assert_eq!(first("..leaf", &nested_arrays(300)).as_deref(), Some("7"));
}

#[test]
fn a_wildcard_selects_members_in_order_and_nothing_of_a_string() {
    assert_eq!(first(".*", r#"{"b":1,"a":2}"#).as_deref(), Some("1"));
    assert_eq!(first(".a.*", r#"{"a":"text"}"#), None);
}

#[test]
fn a_key_is_found_however_it_is_escaped() {
    assert_eq!(first(".a<b", r#"{"a\u003cb":1}"#).as_deref(), Some("1"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_path_is_refused_or_selects_valid_json(pieces in vec(select(&[
        ".a", ".b", ".", "..", "*", "[", "]", "[0]", "[?(", ")]", "@", "==", "<", "'", "\"", "\\", ":", ",",
        "-", "1", "9223372036854775807", "é", " ", "}",
    ]), 0..9)) {
        let document = br#"{"a":[{"b":1,"a":[]},{"b":"1"},null],"b":{"a":true}}"#;
        if let Ok(path) = JsonPath::in_query(&pieces.concat()) {
            prop_assert!(path.all(Json::new(document)).is_some());
        }
        if let Ok(path) = pieces.concat().parse::<JsonPath>()
            && let Some(node) = path.first(Json::new(document))
        {
            prop_assert!(serde_json::from_slice::<serde_json::Value>(node.as_bytes()).is_ok());
        }
    }
}
