use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::core::ApiResource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    fixtures::{self, Model, for_seeds, packer},
    *,
};
use crate::Reason;

fn pack(json: impl AsRef<[u8]>) -> Result<Object, Error> {
    packer(Projection::default()).pack_json(json.as_ref())
}

fn nested(levels: usize) -> String {
    let (open, close) = ("[".repeat(levels - 1), "]".repeat(levels - 1));
    format!(r#"{{"metadata":{{"name":"deep"}},"spec":{open}{close}}}"#)
}

#[test]
fn an_object_is_one_pointer() {
    assert_eq!(size_of::<Option<Object>>(), size_of::<usize>());
}

#[test]
fn header_and_body_agree_with_serde_json() {
    for_seeds(1000, |random| {
        let sent = fixtures::object(random);
        let model = Model::new(random, &sent);
        let text = fixtures::spell(random, &sent);
        let object = packer(model.projection.clone()).pack_json(text.as_bytes()).unwrap();

        assert_eq!(object.decode::<Value>().unwrap(), model.apply(&sent));
        assert!(!object.json().contains(&b'\n'));
        let field = |key: &str| sent["metadata"][key].as_str().unwrap_or_default();
        assert_eq!(object.name(), field("name"));
        assert_eq!(object.namespace(), Some(field("namespace")).filter(|ns| !ns.is_empty()));
        assert_eq!(object.uid(), field("uid"));
        assert_eq!(object.resource_version(), field("resourceVersion"));
        let labels = BTreeMap::<&str, &str>::deserialize(&sent["metadata"]["labels"]);
        let labels = Vec::from_iter(labels.unwrap_or_default());
        assert_eq!(Vec::from_iter(object.labels()), labels);
        assert!(labels.iter().all(|(key, value)| object.label(key) == Some(value)));
        assert_eq!(object.label("absent"), None);
    });
}

#[test]
fn field_agrees_with_serde_json() {
    for_seeds(300, |random| {
        let sent = fixtures::object(random);
        let object = pack(fixtures::spell(random, &sent)).unwrap();
        let whole: Value = object.decode().unwrap();
        let pointers = (0..10).map(|_| fixtures::pointer(random, &whole));
        for pointer in pointers.chain([String::new()]) {
            let found = object.field::<Value>(&pointer).unwrap();
            assert_eq!(found.as_ref(), whole.pointer(&pointer), "{pointer}");
        }
    });
}

#[test]
fn whatever_damaged_input_is_accepted_comes_out_as_json() {
    for_seeds(3000, |random| {
        let sent = fixtures::object(random);
        let mut bytes = fixtures::spell(random, &sent).into_bytes();
        fixtures::damage(random, &mut bytes);
        if let Ok(object) = packer(Model::new(random, &sent).projection).pack_json(&bytes) {
            let json = String::from_utf8(object.json()).unwrap();
            serde_json::from_str::<serde::de::IgnoredAny>(&json).unwrap();
            assert!(!json.contains(['\n', '\r']));
        }
    });
}

#[test]
fn an_index_in_a_pointer_has_one_spelling() {
    let object = pack(r#"{"metadata":{"name":"a"},"list":[5,6]}"#).unwrap();
    assert_eq!(object.field("/list/1"), Ok(Some(6)));
    for pointer in ["/list/01", "/list/+1", "/list/-", "/list/2", "/list/1/0"] {
        assert_eq!(object.field::<u8>(pointer), Ok(None), "{pointer}");
    }
    for pointer in ["list", "/list~", "/~2"] {
        assert_eq!(object.field::<u8>(pointer).unwrap_err().reason(), Reason::InvalidInput);
    }
}

#[test]
fn numbers_and_strings_survive_to_the_byte() {
    let rest = r#""metadata":{"name":"a"},"n":[123456789012345678901234567890,1.0E+999,-0],"s":"\ud800\/"}"#;
    let object = pack(format!("{{{rest}")).unwrap();
    let expected = format!(r#"{{"kind":"Pod","apiVersion":"v1",{rest}"#);
    assert_eq!(object.json(), expected.as_bytes());
    assert_eq!(serde_json::to_string(&object).unwrap(), expected);
    assert_eq!(object.field("/n/0"), Ok(Some(123456789012345678901234567890_u128)));

    let mut out = b"[".to_vec();
    object.write_json(&mut out);
    assert_eq!(out, format!("[{expected}").as_bytes());
}

#[test]
fn kind_and_api_version_are_the_resources_own_and_do_not_change_the_digest() {
    let item = pack(r#"{"metadata":{"name":"a"}}"#).unwrap();
    let partial = r#"{"kind":"PartialObjectMetadata","metadata":{"name":"a"},"apiVersion":"x/v1"}"#;
    let partial = pack(partial).unwrap();
    assert_eq!((item.json(), item.digest()), (partial.json(), partial.digest()));
    assert_eq!(partial.decode::<Pod>().unwrap().metadata.name.unwrap(), "a");
    assert_ne!(item.digest(), pack(r#"{"metadata":{"name":"a"},"x":1}"#).unwrap().digest());
    assert!(item.ptr_eq(&item.clone()) && !item.ptr_eq(&partial));
}

#[test]
fn of_repeated_keys_the_last_counts() {
    let object = pack(
        r#"{"metadata":{"name":"a","uid":"1"},"x":1,"x":2,
            "metadata":{"name":"b","name":"c","labels":{"k":"1","j":null,"k":"2"}}}"#,
    )
    .unwrap();
    assert_eq!((object.name(), object.uid()), ("c", ""));
    assert_eq!(Vec::from_iter(object.labels()), [("k", "2")]);
    assert_eq!(object.field("/x"), Ok(Some(2)));
}

#[test]
fn what_is_not_one_usable_object_is_refused() {
    for (json, cause) in [
        (&b""[..], "expected an object"),
        (b"<html>", "expected an object"),
        (br#"{"metadata":{"name":"a"}"#, "the rest of the object"),
        (br#"{"metadata":{"name":"a"}} {}"#, "nothing after"),
        (br#"{"metadata":{"name":"a"},}"#, "expected a key"),
        (br#"{"metadata":null}"#, "no metadata.name"),
        (br#"{"metadata":{"name":""}}"#, "no metadata.name"),
        (br#"{"metadata":{"name":"a","uid":7}}"#, "metadata.uid is not a string"),
        (b"{\"metadata\":{\"name\":\"a\"},\"x\":\"\xc3\"}", "not UTF-8"),
    ] {
        let error = pack(json).unwrap_err();
        assert_eq!(error.reason(), Reason::InvalidResponse);
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn the_deepest_object_is_kept_and_never_overflows_the_stack() {
    let object = pack(nested(512)).unwrap();
    assert!(object.decode::<Value>().unwrap_err().message().contains("recursion limit"));
    assert!(object.decode::<serde::de::IgnoredAny>().is_ok());
    assert_eq!(object.field(&format!("/spec{}", "/0".repeat(510))), Ok(Some(json!([]))));
    assert_eq!(serde_json::to_vec(&object).unwrap(), object.json());
    assert!(pack(nested(513)).unwrap_err().message().contains("512 levels"));
}

#[test]
fn a_pointer_to_the_depths_does_not_lift_the_depth_limit() {
    let projection = Projection::default().drop_field(&format!("/spec{}", "/0".repeat(600)));
    let mut packer = packer(projection.unwrap());
    assert!(packer.pack_json(nested(512).as_bytes()).is_ok());
    assert_eq!(packer.pack_json(nested(513).as_bytes()).unwrap_err().reason(), Reason::TooLarge);
}

#[test]
fn a_large_header_is_kept_whole_and_counted() {
    let labels: Value = (0..5000).map(|i| (format!("key-{i}"), "v".repeat(i % 300))).collect();
    let name = "n".repeat(8192);
    let object = pack(json!({"metadata": {"name": name, "labels": labels}}).to_string()).unwrap();
    assert_eq!((object.name(), object.labels().count()), (&*name, 5000));
    assert_eq!(object.label("key-299"), Some(&*"v".repeat(299)));
    assert!(object.packed_bytes() > 700_000);
}

#[test]
fn a_well_known_label_key_takes_one_byte_and_reads_like_any_other() {
    for key in labels::WELL_KNOWN {
        let longer = format!("{key}s");
        let sent = json!({"metadata": {"name": "a", "labels": {"": "", key: "1", &longer: "2"}}});
        let object = pack(sent.to_string()).unwrap();
        assert_eq!(Vec::from_iter(object.labels()), [("", ""), (key, "1"), (&*longer, "2")]);

        let mut encoded = Vec::new();
        labels::encode(json!({key: ""}).to_string().as_bytes(), &mut encoded);
        assert_eq!(encoded.len(), 2, "{key}");
    }
}

#[test]
fn a_header_past_its_limits_is_refused() {
    let long_name = json!({"metadata": {"name": "n".repeat(8193)}});
    assert!(pack(long_name.to_string()).unwrap_err().message().contains("8 KiB"));
    let labels =
        format!(r#"{{"metadata":{{"name":"a","labels":{{"k":"{}"}}}}}}"#, "v".repeat(3 << 20));
    assert!(pack(labels).unwrap_err().message().contains("3 MiB"));
}

#[test]
fn only_dropped_content_makes_an_object_projected() {
    let is_projected = |projection| {
        packer(projection).pack_json(br#"{"metadata":{"name":"a"}}"#).unwrap().is_projected()
    };
    assert!(!is_projected(Projection::default()));
    assert!(!is_projected(Projection::default().drop_field("/metadata/managedFields").unwrap()));
    assert!(is_projected(Projection::default().metadata_only()));
    assert!(is_projected(Projection::default().drop_field("/status").unwrap()));
}

#[test]
fn a_decode_error_names_the_object_and_the_field() {
    let object = pack(r#"{"metadata":{"name":"a","namespace":"b"},"spec":{"priority":"x"}}"#);
    let error = object.unwrap().decode::<Pod>().unwrap_err();
    assert!(error.message().contains("eu-1/pods/b/a"), "{error}");
    assert!(error.message().contains("spec.priority"), "{error}");
}

#[test]
fn a_secret_shows_in_neither_errors_nor_debug_output() {
    let secrets = ResourceInfo::plain(&ApiResource::erase::<Secret>(&()), true);
    let mut packer = Packer::new(&Arc::default(), "eu-1".into(), secrets, Projection::default());
    let secret = packer.pack_json(br#"{"metadata":{"name":"a"},"data":{"k":"aHVudGVy"}}"#).unwrap();
    let error = secret.field::<BTreeMap<String, u8>>("/data").unwrap_err();
    assert!(!format!("{error} {secret:?}").contains("aHVudGVy"));
}

fn shares_template(a: &Object, b: &Object) -> bool {
    Arc::ptr_eq(&a.header().template, &b.header().template)
}

#[test]
fn replicas_share_a_template_and_each_reads_as_it_was_sent() {
    let mut packer = packer(Projection::default().keep_managed_fields());
    let mut pods = testkit::corpus::Corpus::new(1).workloads(30).pods(300);
    pods.extend(pods.clone().iter().map(|pod| pod.next_version(7)));
    fastrand::Rng::with_seed(1).shuffle(&mut pods);
    let objects =
        Vec::from_iter(pods.iter().map(|p| packer.pack_json(p.json().as_bytes()).unwrap()));
    drop(packer);
    for (object, pod) in objects.iter().zip(&pods) {
        assert_eq!(object.json(), pod.json().as_bytes());
        let labels: BTreeMap<String, String> = object.field("/metadata/labels").unwrap().unwrap();
        assert!(object.labels().eq(labels.iter().map(|(key, value)| (&**key, &**value))));
    }
    let is_first = |(at, object)| !objects[..at].iter().any(|other| shares_template(other, object));
    assert_eq!(objects.iter().enumerate().filter(|&entry| is_first(entry)).count(), 30);
}

#[test]
fn a_replica_without_labels_does_not_take_its_templates() {
    let (mut packer, spec) = (packer(Projection::default()), "spec".repeat(200));
    let [first, second] = [json!({"name": "a-1", "labels": {"k": "v"}}), json!({"name": "a-2"})]
        .map(|metadata| json!({"metadata": metadata, "spec": spec}).to_string())
        .map(|json| packer.pack_json(json.as_bytes()).unwrap());
    assert!(shares_template(&first, &second));
    assert_eq!((first.labels().count(), second.labels().count()), (1, 0));
}

#[test]
fn a_secret_never_holds_on_to_another() {
    let secrets = ResourceInfo::plain(&ApiResource::erase::<Secret>(&()), true);
    let mut packer = Packer::new(&Arc::default(), "eu-1".into(), secrets, Projection::default());
    let json = br#"{"metadata":{"name":"a"},"data":{"k":"aHVudGVy"}}"#;
    assert!(!shares_template(&packer.pack_json(json).unwrap(), &packer.pack_json(json).unwrap()));
}

#[test]
fn objects_of_one_owner_or_of_like_owners_share_a_template_whatever_their_names() {
    let mut random = fastrand::Rng::with_seed(1);
    let spec = String::from_iter((0..2000).map(|_| random.alphanumeric()));
    let mut packer = packer(Projection::default());
    let mut pod = |name: &str, owner: &str| {
        let metadata = json!({"name": name, "ownerReferences": [{"name": owner}]});
        let json = json!({"metadata": metadata, "spec": spec}).to_string();
        packer.pack_json(json.as_bytes()).unwrap()
    };
    let first = pod("backup-2891-xk7", "backup-2891");
    assert!(shares_template(&first, &pod("worker0", "backup-2891")));
    assert!(shares_template(&first, &pod("backup-2892-p2m", "backup-2892")));
    assert!(!shares_template(&first, &pod("worker1", "other")));
}
