use fastrand::Rng;
use serde_json::{Value, json};
use testkit::corpus::Corpus;

use super::*;
use crate::{Projection, object::fixtures};

/// The excerpt, made from a tree.
fn prune(value: &Value, outline: &Outline) -> Value {
    match value {
        Value::Array(all) if !outline.is_whole() => {
            all.iter().map(|own| prune(own, outline)).collect()
        }
        Value::Object(all) if !outline.is_whole() => (outline.members().iter())
            .filter_map(|(key, inner)| Some((key, prune(all.get(key)?, inner))))
            .collect(),
        _ => value.clone(),
    }
}

fn add_path(random: &mut Rng, value: &Value, outline: &mut Outline) {
    let inner = match value {
        Value::Array(all) if !all.is_empty() && random.u8(..8) > 0 => {
            return add_path(&mut random.fork(), &all[random.usize(..all.len())], outline);
        }
        Value::Object(all) if random.u8(..8) > 0 => random.choice(all),
        _ => None,
    };
    match inner {
        Some((key, value)) => add_path(random, value, outline.member(key)),
        None if random.u8(..4) == 0 => outline.member("a").read_whole(),
        None => outline.read_whole(),
    }
}

#[test]
fn an_excerpt_is_that_of_the_whole_object_however_a_patch_changes_its_template() {
    let shared = std::cell::Cell::new(0);
    fixtures::for_seeds(1500, |random| {
        let (spec, padding) = (fixtures::value(random, 4), (0..300).map(|_| random.alphanumeric()));
        let padding = String::from_iter(padding);
        let first = json!({"a": [1, 12, [], {"b": 7}], "metadata": {"name": "a-1"}, "spec": spec, "z": padding});
        let mut outline = Outline::default();
        for _ in 0..random.usize(1..4) {
            let (key, value) = random.choice(first.as_object().unwrap()).unwrap();
            add_path(random, value, outline.member(key));
        }
        let (mut packer, mut excerpter) =
            (fixtures::packer(Projection::default()), Excerpter::new(outline.clone()));
        let source_name = packer.pack_json(first.to_string().as_bytes()).unwrap();
        for _ in 0..60 {
            let mut text = first.to_string().replace("a-1", "a-2").into_bytes();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..text.len() - padding.len());
                let new = [
                    "",
                    "a",
                    "b",
                    "0",
                    "1,2",
                    ",",
                    "\\",
                    "\"",
                    "[",
                    "}",
                    r#","a":3"#,
                    r#"},{"a":"#,
                ];
                text.splice(at..at + random.usize(..3), random.choice(new).unwrap().bytes());
            }
            let (Ok(_), Ok(object)) =
                (serde_json::from_slice::<Value>(&text), packer.pack_json(&text))
            else {
                continue;
            };
            let is_shared = Arc::ptr_eq(&object.header().template, &source_name.header().template);
            shared.set(shared.get() + usize::from(is_shared));
            let mut whole = Excerpt::default();
            whole.cut(&object.json(), &outline);
            assert_eq!(str::from_utf8(excerpter.read(&object)), str::from_utf8(&whole.json));
        }
        let excerpt: Value = serde_json::from_slice(excerpter.read(&source_name)).unwrap();
        assert_eq!(excerpt, prune(&source_name.decode().unwrap(), &outline));
    });
    assert!(shared.get() > 5000, "only {} objects had a patch", shared.get());
}

#[test]
fn few_pods_are_unpacked_for_a_field_of_their_spec() {
    let mut packer = fixtures::packer(Projection::default());
    let pods = Corpus::new(1).pods(3000);
    let pack = |pod: &testkit::corpus::Item| packer.pack_json(pod.json().as_bytes()).unwrap();
    let pods: Vec<_> = pods.iter().map(pack).collect();
    for path in [&["spec", "nodeName"][..], &["spec", "containers", "image"]] {
        let mut outline = Outline::default();
        path.iter().fold(&mut outline, |outline, key| outline.member(key)).read_whole();
        let (mut excerpter, mut unpacked) = (Excerpter::new(outline.clone()), 0);
        for pod in &pods {
            let excerpt: Value = serde_json::from_slice(excerpter.read(pod)).unwrap();
            assert_eq!(excerpt, prune(&pod.decode().unwrap(), &outline));
            unpacked += usize::from(!excerpter.body.is_empty());
        }
        assert!(unpacked < pods.len() / 50, "{unpacked} for {path:?}");
    }
}
