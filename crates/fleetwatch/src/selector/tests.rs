mod properties;

use std::collections::BTreeMap;

use serde_json::json;

use super::*;
use crate::Reason;

fn labels(text: &str) -> LabelSelector {
    text.parse().unwrap()
}

fn fields(text: &str) -> FieldSelector {
    text.parse().unwrap()
}

fn structured(value: serde_json::Value) -> Result<LabelSelector, Error> {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
    LabelSelector::try_from(&serde_json::from_value::<meta::LabelSelector>(value).unwrap())
}

#[test]
fn label_selectors_display_in_one_spelling() {
    for (text, canonical) in [
        (" \t", ""),
        ("b == 2 , a in (1)", "a=1,b=2"),
        ("a in(y,x,y)", "a in (x,y)"),
        ("a!=x,a notin (y)", "a notin (x,y)"),
        ("a,a in (x,y),a!=y", "a=x"),
        ("a!=x,! a", "!a"),
        ("a!=x,a", "a,a!=x"),
        ("a,a>1,a>03,a<9,a notin (x,2,5)", "a>3,a<9,a!=5"),
        ("a in ()", "a="),
        ("a in (x,)", "a in (,x)"),
        ("a in (x,,)", "a in (,x)"),
        ("a notin (x,,y),b=,c!=", "a notin (,x,y),b=,c!="),
        ("in in (in,notin),notin", "in in (in,notin),notin"),
        ("example.com/a_b=X.y", "example.com/a_b=X.y"),
    ] {
        assert_eq!(labels(text).to_string(), canonical, "{text}");
        assert_eq!(labels(text), labels(canonical), "{text}");
    }
}

#[test]
fn a_malformed_label_selector_is_refused_with_its_cause() {
    for (text, cause) in [
        ("a,", "expected a label key, found the end"),
        ("!a=b", "expected ',' or the end, found \"=\""),
        ("a b", "expected one of ="),
        ("a===b", "found \"=\""),
        ("a in x", "expected '('"),
        ("a in (x y)", "expected ',' or ')'"),
        ("a>x", "64-bit integer"),
        ("a>9223372036854775808", "64-bit integer"),
        ("a>-1", "not a label value"),
        ("a=é", "not a label value"),
        ("a=b\0,c", "not a label value"),
        ("Example.com/a", "lower-case DNS name"),
        ("a/b/c", "its name must be"),
        (&"a".repeat(64), "at most 63"),
        (&"a".repeat(60_000), "at most 63"),
    ] {
        let error = text.parse::<LabelSelector>().unwrap_err();
        assert_eq!(error.reason(), Reason::InvalidInput);
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_selector_may_be_64_kib_and_no_more() {
    let text = format!("a=b{}", " ".repeat(MAX_SELECTOR_BYTES - 3));
    assert!(text.parse::<LabelSelector>().is_ok() && text.parse::<FieldSelector>().is_ok());
    let text = text + " ";
    assert!(text.parse::<LabelSelector>().unwrap_err().message().contains("64 KiB"));
    assert!(text.parse::<FieldSelector>().unwrap_err().message().contains("64 KiB"));
    let many: BTreeMap<_, _> = (0..10_000).map(|i| (format!("key{i}"), "value")).collect();
    assert!(structured(json!({"matchLabels": many})).unwrap_err().message().contains("64 KiB"));
}

#[test]
fn a_contradiction_matches_nothing_and_is_not_empty() {
    for text in ["a=x,a=y", "a,!a", "a=,a!=", "a>1,a<2", "a=x,a>1", "!a,a<1"] {
        let selector = labels(text);
        assert!(!selector.is_empty());
        assert_eq!(selector.to_string(), "a,!a");
        assert_eq!(selector.required_values("a"), Some([].into()));
        assert!([None, Some(""), Some("x")].iter().all(|value| !selector.matches(|_| *value)));
    }
    let selector = fields("f=x,f=y");
    assert!(!selector.is_empty());
    assert_eq!(selector.fields().collect::<Vec<_>>(), ["f"]);
    assert!(["", "x", "y", "none"].iter().all(|value| !selector.matches(|_| value)));
}

#[test]
fn a_narrower_selector_implies_a_wider_one_and_not_the_reverse() {
    for (narrow, wide) in [
        ("a", ""),
        ("a=x,b", "a in (x,y)"),
        ("a=x", "a,a!=y"),
        ("!a", "a!=x"),
        ("a notin (x,y)", "a!=x"),
        ("a>5,a<8", "a>4,a<9,a!=x"),
        ("a,!a", "b=x"),
    ] {
        assert!(labels(narrow).implies(&labels(wide)), "{narrow}");
        assert!(!labels(wide).implies(&labels(narrow)), "{wide}");
    }
    for (narrow, wide) in [("f=x", ""), ("f=x,g=y", "f!=y"), ("f!=x,f!=y", "f!=y")] {
        assert!(fields(narrow).implies(&fields(wide)), "{narrow}");
        assert!(!fields(wide).implies(&fields(narrow)), "{wide}");
    }
}

#[test]
fn one_key_can_be_taken_out_and_asked_for_its_values() {
    let mut selector = labels("a in (x,y,z),a!=z,b!=x");
    assert_eq!(selector.required_values("a"), Some(["x", "y"].into()));
    assert_eq!(selector.required_values("b"), None);
    assert_eq!(selector.split_off("a"), labels("a in (x,y)"));
    assert!(selector.split_off("a").is_empty());
    assert_eq!(selector, labels("b!=x"));
}

#[test]
fn a_structured_selector_equals_its_text_form() {
    let selector = structured(json!({
        "matchLabels": {"a": "x"},
        "matchExpressions": [
            {"key": "b", "operator": "In", "values": ["y", ""]},
            {"key": "c", "operator": "NotIn", "values": ["z"]},
            {"key": "d", "operator": "Exists"},
            {"key": "e", "operator": "DoesNotExist", "values": []},
        ],
    }));
    assert_eq!(selector.unwrap(), labels("a=x,b in (,y),c!=z,d,!e"));
    assert!(structured(json!({})).unwrap().is_empty());
}

#[test]
fn a_malformed_structured_selector_is_refused() {
    for expression in [
        json!({"key": "a", "operator": "In"}),
        json!({"key": "a", "operator": "Exists", "values": ["x"]}),
        json!({"key": "a", "operator": "Gt", "values": ["1"]}),
        json!({"key": "a,b", "operator": "Exists"}),
        json!({"key": "a", "operator": "In", "values": ["x),b in (y"]}),
    ] {
        assert!(structured(json!({"matchExpressions": [expression]})).is_err(), "{expression}");
    }
    assert!(structured(json!({"matchLabels": {"a": "x,b"}})).is_err());
}

#[test]
fn field_selectors_display_in_one_spelling() {
    for (text, canonical) in [
        (",=,!=,", ""),
        ("g==2,f!=b,f!=a,", "f!=a,f!=b,g=2"),
        ("f!=a,f=b", "f=b"),
        ("f = a", "f = a"),
        (r"f==\=\,\\,g=", r"f=\=\,\\,g="),
    ] {
        assert_eq!(fields(text).to_string(), canonical, "{text}");
    }
    assert_eq!(fields(r"f=\=\,\\,g!=x").required_value("f"), Some(r"=,\"));
    assert_eq!(fields("g!=x").required_value("g"), None);
}

#[test]
fn a_malformed_field_selector_is_refused() {
    for text in ["f", " ", "f in (a)", "f=a=b", "f!==a", r"f=\a", r"f=a\"] {
        assert_eq!(text.parse::<FieldSelector>().unwrap_err().reason(), Reason::InvalidInput);
    }
}

#[test]
fn members_are_selected_by_name_and_label() {
    let europe = BTreeMap::from([("region".to_owned(), "eu".to_owned())]);
    let selector = ClusterSelector::names(["a", "b"]).and("region=eu".parse().unwrap());
    assert!(selector.matches("a", &europe));
    assert!(!selector.matches("c", &europe));
    assert!(!selector.matches("a", &BTreeMap::new()));
    assert_eq!(selector.to_string().parse(), Ok(selector));
    assert!(ClusterSelector::all().matches("c", &europe));
    assert!(!ClusterSelector::names(Vec::<String>::new()).matches("", &europe));
}

#[test]
fn a_label_cannot_give_a_member_another_name() {
    let claim = BTreeMap::from([("fleetwatch.dev/cluster".to_owned(), "a".to_owned())]);
    assert!(!ClusterSelector::names(["a"]).matches("b", &claim));
}
