use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Map, Value, json};

use super::Rewrite;

fn rewritten(json: &str) -> String {
    let mut out = Vec::new();
    let rewrite = Rewrite {
        cluster: "eu\"1",
        is_labelled: true,
        qualifies_names: true,
        qualifies_namespace: false,
        version: 7.into(),
        own_version: "3",
        cause: None,
    };
    rewrite.object(json.as_bytes(), &mut out);
    String::from_utf8(out).unwrap()
}

fn any_text() -> impl Strategy<Value = String> {
    let pieces = ["\"", "\\", "{", "}", "[", "]", ",", ":", "é", "\u{1}", "metadata", "a"];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..4).prop_map(|all| all.concat())
}

fn any_members(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    prop::collection::vec((any_text(), values), 0..4).prop_map(|all| Map::from_iter(all).into())
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 3, |inner| {
        let array = prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from);
        prop_oneof![array, any_members(inner)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn only_the_gateways_own_fields_change(
        mut object in any_members(any_value()),
        metadata in any_members(any_value()),
        labels in any_members(any_text().prop_map(Value::from)),
        name in any_text(),
    ) {
        object["metadata"] = metadata;
        object["metadata"]["labels"] = labels;
        object["metadata"]["name"] = name.clone().into();
        object["metadata"]["ownerReferences"] = json!([{"name": name, "uid": "1"}, {}]);
        let actual: Value = serde_json::from_str(&rewritten(&object.to_string())).unwrap();

        let metadata = &mut object["metadata"];
        metadata["name"] = format!("{name}@eu\"1").into();
        metadata["ownerReferences"][0]["name"] = metadata["name"].clone();
        metadata["labels"]["fleetwatch.dev/cluster"] = "eu\"1".into();
        metadata["annotations"] = json!({"fleetwatch.dev/resource-version": "3"});
        metadata["resourceVersion"] = "7".into();
        prop_assert_eq!(actual, object);
    }
}

#[test]
fn a_member_cannot_slip_its_own_values_past_by_repeating_or_escaping_keys() {
    for json in [
        r#"{"metadata":{"name":"a"},"metadata":{"name":"forged"}}"#,
        r#"{"metadata":{"name":"a"},"b":1,"m\u0065tadata":{"name":"forged"}}"#,
        r#"{"metadata":{"name":"a","resourceVersion":"forged","resourc\u0065Version":"forged"}}"#,
        r#"{"metadata":{"name":"a","labels":{"fleetwatch.dev\/cluster":"forged"},"labels":null}}"#,
        r#"{"metadata":{"name":"a","l\u0061bels":{"fleetwatch.dev\/cluster":"forged"}}}"#,
        r#"{"metadata":{"name":"a","annotations":{"fleetwatch.dev/delete-cause":"forged"}}}"#,
        r#"{"metadata":{"name":"a","labels":"forged","annotations":["forged"]}}"#,
        r#"{"metadata":null,"metadata":{"name":"a"},"metadata":{"name":"forged"}}"#,
    ] {
        let text = rewritten(json);
        assert!(!text.contains("forged"), "{text}");
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["metadata"]["name"], "a@eu\"1");
    }
}
