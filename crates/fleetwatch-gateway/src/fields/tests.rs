//! Selectors are compared with what a real API server accepts and returns.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testkit::{Cluster, Crd, Namespace, unique};

use super::*;

/// Fields that no built-in kind offers, though some look as if they should.
const UNOFFERED: [&str; 5] =
    ["metadata.uid", "name", "spec.replicas", "status.hostIP", "status.succeeded"];

/// A server that is older than the newest may lack this field.
const NEW_FIELD: &str = "spec.pool.name";

/// One resource, as the server has it and as [`Fields`] does.
struct Resource {
    cluster: Cluster,
    path: String,
    fields: Fields,
}

impl Resource {
    fn new(cluster: &Cluster, api_version: &str, plural: &str, crd: Option<&Definition>) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let root = if group.is_empty() { "api" } else { "apis" };
        Self {
            cluster: cluster.clone(),
            path: format!("/{root}/{api_version}/{plural}"),
            fields: Fields::for_resource(group, version, plural, crd),
        }
    }

    /// The server's items that have the sample label, or `None` for a 400.
    async fn list(&self, sample: &str, selector: &str) -> Option<Vec<Value>> {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("labelSelector", &format!("sample={sample}"))
            .append_pair("fieldSelector", selector)
            .finish();
        match self.cluster.try_get(&format!("{}?{query}", self.path)).await {
            Ok(list) => Some(list["items"].as_array().cloned().unwrap_or_default()),
            Err(error) => match error.downcast_ref() {
                Some(kube::Error::Api(status)) if status.code == 400 => None,
                _ => panic!("{error:#}"),
            },
        }
    }

    /// `None` unless all its fields are offered.
    fn select(&self, objects: &[Value], selector: &str) -> Option<Vec<Value>> {
        let selector: FieldSelector = selector.parse().unwrap();
        let matches = |object: &&Value| {
            let values = self.fields.values(Json::new(object.to_string().as_bytes()));
            self.fields.matches(&selector, &values)
        };
        let is_offered = selector.fields().all(|field| self.fields.offers(field));
        is_offered.then(|| objects.iter().filter(matches).cloned().collect())
    }

    /// Tries each offered field with each value that it has here, and with the usual zeros.
    async fn assert_same_selections(&self, sample: &str, more: &[&str]) {
        let objects = self.list(sample, "").await.unwrap();
        assert!(objects.len() > 1, "{} needs objects to tell apart", self.path);
        let mut selectors: BTreeSet<String> = more.iter().map(|&text| text.into()).collect();
        for field in &self.fields.all {
            let values = objects.iter().map(|it| field.read(Json::new(it.to_string().as_bytes())));
            for value in values.chain(["", "0", "false"].map(String::from)) {
                let value = value.replace(',', r"\,");
                selectors.extend(["=", "!="].map(|sign| format!("{}{sign}{value}", field.name)));
            }
        }
        let names = |objects: Vec<Value>| {
            Vec::from_iter(objects.iter().map(|object| object["metadata"]["name"].clone()))
        };
        let mut differences = Vec::new();
        let is_older = self.cluster.minor_version().await < testkit::tools::NEWEST_MINOR;
        selectors.retain(|selector| !(is_older && selector.starts_with(NEW_FIELD)));
        for selector in selectors {
            let ours = self.select(&objects, &selector).map(names);
            let theirs = self.list(sample, &selector).await.map(names);
            if ours != theirs {
                differences.push(format!("{selector}: {ours:?}, but on the server {theirs:?}"));
            }
        }
        assert!(differences.is_empty(), "{}\n{}", self.path, differences.join("\n"));
    }
}

/// Creates objects that carry the namespace's name as their sample label.
async fn create(cluster: &Cluster, namespace: &Namespace, types: (&str, &str), objects: Value) {
    for mut object in objects.as_array().unwrap().clone() {
        let (name, labels) = (unique("sample"), json!({"sample": namespace.name()}));
        object["apiVersion"] = json!(types.0);
        object["kind"] = json!(types.1);
        object["metadata"] = json!({"name": name, "namespace": namespace.name(), "labels": labels});
        let status = object.as_object_mut().unwrap().remove("status");
        let created = cluster.create(object).await;
        if let Some(status) = status {
            cluster.patch_status(&created, status).await;
        }
    }
}

/// Every built-in resource that the server lists, as its API version and plural.
async fn built_in_resources(cluster: &Cluster) -> Vec<(String, String)> {
    let client = cluster.client();
    let mut groups = client.list_core_api_versions_aggregated().await.unwrap().items;
    groups.extend(client.list_api_groups_aggregated().await.unwrap().items);
    let mut resources = Vec::new();
    for group in groups {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        if name.ends_with("example.com") {
            continue;
        }
        for version in group.versions {
            let api_version = format!("{name}/{}", version.version.unwrap());
            let watched =
                version.resources.into_iter().filter(|it| it.verbs.contains(&"watch".into()));
            resources.extend(
                watched
                    .map(|it| (api_version.trim_start_matches('/').into(), it.resource.unwrap())),
            );
        }
    }
    resources
}

#[tokio::test]
async fn every_built_in_resource_offers_and_refuses_what_the_server_does() {
    let cluster = testkit::reference().await;
    let resources = built_in_resources(&cluster).await;
    let resources: Vec<_> =
        resources.iter().map(|(api, plural)| Resource::new(&cluster, api, plural, None)).collect();
    assert!(resources.len() > 50);
    let offered = resources.iter().flat_map(|it| &it.fields.all).map(|field| field.name.as_str());
    let mut names: BTreeSet<_> = offered.chain(UNOFFERED).collect();
    if cluster.minor_version().await < testkit::tools::NEWEST_MINOR {
        assert!(names.remove(NEW_FIELD));
    }

    let mut cases = Vec::new();
    for resource in &resources {
        // A server's refusal for such a kind itself says that it has no other fields.
        let names = match resource.fields.all.is_empty() {
            true => vec!["status.replicas"],
            false => names.iter().copied().collect(),
        };
        cases.extend(names.into_iter().map(|name| (resource, format!("{name}=x"))));
    }
    let differences = stream::iter(cases).filter_map(|(resource, selector)| async move {
        let (ours, theirs) =
            (resource.select(&[], &selector), resource.list("no", &selector).await);
        (ours != theirs).then(|| format!("{}: {ours:?}, on the server {theirs:?}", resource.path))
    });
    let differences: Vec<_> = differences.collect().await;
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn pods_are_selected_as_on_the_server() {
    let cluster = testkit::reference().await;
    let namespace = cluster.namespace().await;
    let containers = json!([{"name": "a", "image": "a"}]);
    let pods = json!([
        {"spec": {"containers": containers}, "status": {"nominatedNodeName": "node-2"}},
        {
            "spec": {
                "containers": containers,
                "nodeName": "node-1",
                "hostNetwork": true,
                "restartPolicy": "Never",
                "schedulerName": "other",
                "serviceAccountName": "robot",
            },
            "status": {"phase": "Running", "podIPs": [{"ip": "10.1.0.7"}, {"ip": "fd00::7"}]},
        },
    ]);
    create(&cluster, &namespace, ("v1", "Pod"), pods).await;
    let more = [
        "status.podIPs=10.1.0.7",
        "status.podIP=fd00::7",
        "status.phase==Running,spec.nodeName=node-1",
        "status.phase=Running,spec.nodeName=",
        "status.phase=Running,status.phase=Pending",
        "status.phase=Running,z=1,a=1",
    ];
    Resource::new(&cluster, "v1", "pods", None).assert_same_selections(&namespace, &more).await;
}

#[tokio::test]
async fn events_are_selected_as_on_the_server_in_both_groups() {
    let cluster = testkit::reference().await;
    let namespace = cluster.namespace().await;
    let subject = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "namespace": namespace.name(), "name": "web",
        "uid": "u-1", "resourceVersion": "7", "fieldPath": "spec.a,b",
    });
    let events = json!([
        {"involvedObject": {"namespace": namespace.name()}},
        {"involvedObject": subject, "reason": "Scaled", "type": "Normal", "reportingComponent": "a"},
        {"involvedObject": subject, "source": {"component": "b"}, "reportingComponent": "c"},
    ]);
    create(&cluster, &namespace, ("v1", "Event"), events).await;
    for api_version in ["v1", "events.k8s.io/v1"] {
        let events = Resource::new(&cluster, api_version, "events", None);
        events.assert_same_selections(&namespace, &["source=c"]).await;
    }
}

#[tokio::test]
async fn other_built_in_kinds_are_selected_as_on_the_server() {
    let cluster = testkit::reference().await;
    let namespace = cluster.namespace().await;
    let template = |policy| {
        let spec = json!({"restartPolicy": policy, "containers": [{"name": "a", "image": "a"}]});
        json!({"template": {"metadata": {"labels": {"app": "a"}}, "spec": spec}})
    };
    let (job, controller) = (template("Never"), template("Always"));
    let pool = json!({"name": "pool", "resourceSliceCount": 1});
    let kinds = [
        ("v1", "Namespace", json!([{}, {}])),
        ("v1", "Node", json!([{}, {"spec": {"unschedulable": true}}])),
        ("v1", "Secret", json!([{}, {"type": "example.com/key"}])),
        (
            "v1",
            "Service",
            json!([
                {"spec": {"ports": [{"port": 80}]}},
                {"spec": {"clusterIP": "None"}},
                {"spec": {"type": "ExternalName", "externalName": "db.example.com"}},
            ]),
        ),
        (
            "v1",
            "ReplicationController",
            json!([{"spec": controller}, {"spec": controller, "status": {"replicas": 2}}]),
        ),
        ("batch/v1", "Job", json!([{"spec": job}, {"spec": job, "status": {"succeeded": 1}}])),
        (
            "resource.k8s.io/v1",
            "ResourceSlice",
            json!([
                {"spec": {"driver": "a.example.com", "pool": pool, "nodeName": "node-1"}},
                {"spec": {"driver": "b.example.com", "pool": pool, "allNodes": true}},
            ]),
        ),
    ];
    for (api_version, kind, objects) in kinds {
        create(&cluster, &namespace, (api_version, kind), objects).await;
        let plural = format!("{}s", kind.to_lowercase());
        let resource = Resource::new(&cluster, api_version, &plural, None);
        resource.assert_same_selections(&namespace, &[]).await;
    }
}

#[tokio::test]
async fn custom_resources_are_selected_by_the_fields_of_their_version() {
    let cluster = testkit::reference().await;
    let namespace = cluster.namespace().await;
    for scope in ["Namespaced", "Cluster"] {
        let mut definition = Crd::widgets(&Crd::unique_group());
        definition["spec"]["scope"] = json!(scope);
        let versions = definition["spec"]["versions"].as_array_mut().unwrap();
        let spec = json!({"type": "object", "properties": {
            "colour": {"type": "string", "nullable": true},
            "size": {"type": "integer"},
            "on": {"type": "boolean"},
            "other": {"type": "string"},
        }});
        versions[0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": spec});
        versions.push(versions[0].clone());
        versions[0]["selectableFields"] =
            json!(["colour", "size", "on"].map(|key| json!({"jsonPath": format!(".spec.{key}")})));
        versions[1]["name"] = json!("v2");
        versions[1]["storage"] = json!(false);
        // The server refuses differing selectable fields on versions with equal schemas.
        versions[1]["schema"]["openAPIV3Schema"]["description"] = json!("The second version.");
        let crd = cluster.install_crd(&definition).await;
        let definition: Definition = serde_json::from_value(definition).unwrap();

        let widgets = json!([
            {},
            {"spec": {"colour": null, "size": 0, "on": false}},
            {"spec": {"colour": "red, é", "size": 12_000_000, "on": true, "other": "a"}},
        ]);
        create(&cluster, &namespace, (&format!("{}/v1", crd.group()), "Widget"), widgets).await;
        for version in ["v1", "v2"] {
            let api_version = format!("{}/{version}", crd.group());
            let widgets = Resource::new(&cluster, &api_version, "widgets", Some(&definition));
            let more = ["spec.other=a", "spec.size=12000000", ".spec.on=true", "spec.on=true"];
            widgets.assert_same_selections(&namespace, &more).await;
        }
    }
}

#[test]
fn a_malformed_body_has_zero_values() {
    let bodies: [&[u8]; 5] =
        [b"", b"\xff", b"[]", br#"{"spec":"#, br#"{"spec":{"nodeName":{},"hostNetwork":[]}}"#];
    let fields = Fields::for_resource("", "v1", "pods", None);
    for values in bodies.map(|body| fields.values(Json::new(body))) {
        assert!(fields.matches(&"spec.nodeName=,spec.hostNetwork=false".parse().unwrap(), &values));
        assert!(!fields.matches(&"spec.nodeName!=".parse().unwrap(), &values));
    }
}
