//! Each test here runs twice: on a real API server, and on a `FakeCluster` with time paused.

use std::any::Any;

use fleetwatch::{
    CacheState, Connection, FakeCluster, InformerManager, Member, Query, Reason, Watch,
    k8s_openapi::{
        api::coordination::v1::Lease,
        api::core::v1::{ConfigMap, Namespace, Pod, Secret, ServiceAccount},
        apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    },
};
use fleetwatch_tests::{Recorder, connection, quick, state_of, synced};
use futures::{Stream, StreamExt, TryStreamExt};
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch,
        Preconditions, WatchEvent, WatchParams,
    },
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use testkit::{Crd, STREAMING, eventually_eq, eventually_ok, within};

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod real {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::Subject::real().await).await;
            })*
        }
        mod fake {
            $(#[tokio::test(start_paused = true)]
            async fn $test() {
                super::$test(super::Subject::fake().await).await;
            })*
        }
    };
}

on_both![
    discovery_describes_the_built_in_resources,
    a_create_fills_in_the_identity_and_refuses_what_is_wrong,
    invalid_names_and_labels_are_refused_and_empty_maps_dropped,
    a_write_from_an_old_version_conflicts,
    a_lease_or_a_definition_is_not_replaced_blindly,
    the_status_and_the_rest_are_written_apart,
    a_finalizer_holds_up_a_delete,
    a_delete_is_answered_with_the_object_or_a_status,
    a_secret_stores_its_strings_as_data,
    all_pages_come_from_one_snapshot,
    selectors_narrow_a_list,
    a_watch_resumes_and_follows_its_selector,
    a_streaming_list_ends_with_a_bookmark,
    informers_get_whole_objects_or_metadata_by_either_kind_of_list,
    a_custom_resource_comes_and_goes,
];

mod writer;

struct Subject {
    client: Client,
    connection: Connection,
    namespace: String,
    _cleanup: Box<dyn Any>,
}

impl Subject {
    async fn real() -> Self {
        let cluster = testkit::local(STREAMING).await;
        let namespace = cluster.namespace().await;
        Self {
            client: cluster.client(),
            connection: connection(cluster.kubeconfig()),
            namespace: namespace.name().into(),
            _cleanup: Box::new(namespace),
        }
    }

    async fn fake() -> Self {
        let cluster = FakeCluster::new();
        let (client, connection) = (cluster.client(), cluster.connection());
        let namespace: Namespace = typed(json!({"metadata": {"name": "shop"}}));
        Api::all(client.clone()).create(&Default::default(), &namespace).await.unwrap();
        Self { client, connection, namespace: "shop".into(), _cleanup: Box::new(()) }
    }

    fn maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn create(&self, metadata: Value) -> kube::Result<ConfigMap> {
        let map = typed(json!({"metadata": metadata, "data": {"value": "1"}}));
        self.maps().create(&Default::default(), &map).await
    }

    async fn add(&self, name: &str, app: &str) -> ConfigMap {
        self.create(json!({"name": name, "labels": {"app": app}})).await.unwrap()
    }

    async fn merge(&self, name: &str, patch: Value) -> kube::Result<ConfigMap> {
        self.maps().patch(name, &Default::default(), &Patch::Merge(patch)).await
    }

    async fn delete(&self, name: &str) {
        self.maps().delete(name, &Default::default()).await.unwrap();
    }

    fn manager(&self, streaming: bool) -> InformerManager {
        let options = quick().streaming_lists(streaming).page_size(2);
        InformerManager::new(Member::new("one", self.connection.clone()), options)
    }

    /// Defines widgets in `group`, and creates the widget `a`.
    async fn widgets(&self, group: &str) -> (Api<DynamicObject>, DynamicObject) {
        let crd: CustomResourceDefinition = typed(Crd::widgets(group));
        Api::all(self.client.clone()).create(&Default::default(), &crd).await.unwrap();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", "Widget"));
        let api = Api::namespaced_with(self.client.clone(), &self.namespace, &resource);
        let fields = json!({"spec": {"size": 1}, "status": {"ready": true}});
        let widget = DynamicObject::new("a", &resource).data(fields);
        let create = async || api.create(&Default::default(), &widget).await;
        let widget = eventually_ok("widgets to be served", create).await;
        (api, widget)
    }

    async fn undefine(&self, group: &str) {
        let crds = Api::<CustomResourceDefinition>::all(self.client.clone());
        crds.delete(&format!("widgets.{group}"), &Default::default()).await.unwrap();
    }
}

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

#[track_caller]
fn refusal<T: std::fmt::Debug>(outcome: kube::Result<T>) -> String {
    match outcome {
        Err(kube::Error::Api(status)) => format!("{} {}", status.code, status.reason),
        other => panic!("not refused: {other:?}"),
    }
}

fn names(objects: impl IntoIterator<Item = impl ResourceExt>) -> Vec<String> {
    objects.into_iter().map(|object| object.name_any()).collect()
}

async fn first(
    count: usize,
    watch: impl Stream<Item = kube::Result<WatchEvent<ConfigMap>>>,
) -> Vec<String> {
    let describe = |event| match event {
        WatchEvent::<ConfigMap>::Added(map) => format!("added {}", map.name_any()),
        WatchEvent::Modified(map) => format!("modified {}", map.name_any()),
        WatchEvent::Deleted(map) => {
            format!("deleted {} of {}", map.name_any(), map.labels()["app"])
        }
        WatchEvent::Bookmark(mark) => format!("bookmark {:?}", mark.metadata.annotations),
        WatchEvent::Error(status) => format!("error {status:?}"),
    };
    let news = watch.map_ok(describe).try_filter(|line| std::future::ready(line != "bookmark {}"));
    within("the events", news.take(count).try_collect()).await.unwrap()
}

async fn discovery_describes_the_built_in_resources(subject: Subject) {
    let modelled = InformerManager::new(FakeCluster::new().member("fake"), quick());
    let served = subject.manager(true).discover().await.unwrap();
    let modelled = modelled.discover().await.unwrap();
    assert!(modelled.resources().count() > 10);
    for info in modelled.resources() {
        let own = served.resolve(&info.into()).unwrap();
        assert_eq!((own.kind(), own.singular()), (info.kind(), info.singular()));
        assert_eq!(own.is_namespaced(), info.is_namespaced(), "{info}");
        assert_eq!(own.short_names().first(), info.short_names().first(), "{info}");
    }
    let apps = kube::discovery::group(&subject.client, "apps").await.unwrap();
    assert_eq!(apps.recommended_kind("Deployment").unwrap().0.plural, "deployments");
    let core = kube::discovery::group(&subject.client, "").await.unwrap();
    assert_eq!(core.recommended_kind("Pod").unwrap().0.plural, "pods");
}

async fn a_create_fills_in_the_identity_and_refuses_what_is_wrong(subject: Subject) {
    let (a, maps) = (subject.add("a", "web").await, subject.maps());
    assert_eq!(a.uid().unwrap().len(), 36);
    assert_eq!(a.namespace().unwrap(), subject.namespace);
    assert!(a.creation_timestamp().is_some() && a.metadata.generation.is_none());
    assert_eq!(maps.get("a").await.unwrap(), a);
    assert_eq!(maps.get_metadata("a").await.unwrap().metadata, a.metadata);
    let generated = subject.create(json!({"generateName": "b-"})).await.unwrap().name_any();
    assert!(generated.starts_with("b-") && generated.len() == 7, "{generated}");

    assert_eq!(refusal(maps.get("c").await), "404 NotFound");
    assert_eq!(refusal(maps.get_status("a").await), "404 NotFound");
    for (metadata, expected) in [
        (json!({"name": "a"}), "409 AlreadyExists"),
        (json!({}), "422 Invalid"),
        (json!({"name": "c/d"}), "422 Invalid"),
        (json!({"name": "c", "namespace": "default"}), "400 BadRequest"),
    ] {
        assert_eq!(refusal(subject.create(metadata).await), expected);
    }
    let nowhere = Api::<ConfigMap>::namespaced(subject.client.clone(), "nowhere");
    let map = typed(json!({"metadata": {"name": "a"}}));
    assert_eq!(refusal(nowhere.create(&Default::default(), &map).await), "404 NotFound");
}

async fn a_write_from_an_old_version_conflicts(subject: Subject) {
    let (mut old, maps) = (subject.add("a", "web").await, subject.maps());
    let patch = json!({"data": {"value": null, "other": "2"}});
    let new = subject.merge("a", patch.clone()).await.unwrap();
    assert_eq!(json!(new.data), json!({"other": "2"}));
    assert_ne!(new.resource_version(), old.resource_version());
    let same = subject.merge("a", patch).await.unwrap();
    assert_eq!(same.resource_version(), new.resource_version());

    assert_eq!(refusal(maps.replace("a", &Default::default(), &old).await), "409 Conflict");
    let guarded = json!({"metadata": {"resourceVersion": old.resource_version()}});
    assert_eq!(refusal(subject.merge("a", guarded).await), "409 Conflict");
    let preconditions = Preconditions { resource_version: old.resource_version(), uid: None };
    let guarded = DeleteParams::default().preconditions(preconditions);
    assert_eq!(refusal(maps.delete("a", &guarded).await), "409 Conflict");
    assert_eq!(refusal(maps.replace("b", &Default::default(), &new).await), "400 BadRequest");
    assert_eq!(refusal(subject.merge("b", json!({})).await), "404 NotFound");

    old.metadata.resource_version = None;
    let replaced = maps.replace("a", &Default::default(), &old).await.unwrap();
    assert_eq!((replaced.uid(), replaced.data), (old.uid(), old.data));

    let json_patch = async |value: &str| {
        let operations = json!([
            {"op": "test", "path": "/data/value", "value": value},
            {"op": "add", "path": "/data/more", "value": "3"},
        ]);
        maps.patch("a", &Default::default(), &Patch::<()>::Json(typed(operations))).await
    };
    assert_eq!(refusal(json_patch("2").await), "422 Invalid");
    assert_eq!(json_patch("1").await.unwrap().data.unwrap()["more"], "3");
}

async fn a_lease_or_a_definition_is_not_replaced_blindly(subject: Subject) {
    let leases = Api::<Lease>::namespaced(subject.client.clone(), &subject.namespace);
    let lease = typed(json!({"metadata": {"name": "a"}}));
    leases.create(&Default::default(), &lease).await.unwrap();
    assert_eq!(refusal(leases.replace("a", &Default::default(), &lease).await), "422 Invalid");

    let (group, crds) = (Crd::unique_group(), Api::all(subject.client.clone()));
    let crd: CustomResourceDefinition = typed(Crd::widgets(&group));
    crds.create(&Default::default(), &crd).await.unwrap();
    let replaced = crds.replace(&crd.name_any(), &Default::default(), &crd).await;
    subject.undefine(&group).await;
    assert_eq!(refusal(replaced), "422 Invalid");
}

async fn the_status_and_the_rest_are_written_apart(subject: Subject) {
    let group = Crd::unique_group();
    let (widgets, created) = subject.widgets(&group).await;
    let view = |w: &DynamicObject| (w.data.clone(), w.metadata.generation.unwrap());
    assert_eq!(view(&created), (json!({"spec": {"size": 1}}), 1));

    let both = |n: u8| Patch::Merge(json!({"spec": {"size": n}, "status": {"seen": n}}));
    let patched = widgets.patch_status("a", &Default::default(), &both(2)).await.unwrap();
    assert_eq!(view(&patched), (json!({"spec": {"size": 1}, "status": {"seen": 2}}), 1));
    let patched = widgets.patch("a", &Default::default(), &both(3)).await.unwrap();
    assert_eq!(view(&patched), (json!({"spec": {"size": 3}, "status": {"seen": 2}}), 2));
    let label = Patch::Merge(json!({"metadata": {"labels": {"app": "web"}}}));
    let mut labelled = widgets.patch("a", &Default::default(), &label).await.unwrap();
    assert_eq!(view(&labelled), view(&patched));

    let stale = widgets.replace_status("a", &Default::default(), &created).await;
    assert_eq!(refusal(stale), "409 Conflict");
    labelled.data = json!({"spec": {"size": 4}, "status": {"seen": 4}});
    let replaced = widgets.replace_status("a", &Default::default(), &labelled).await.unwrap();
    assert_eq!(view(&replaced), (json!({"spec": {"size": 3}, "status": {"seen": 4}}), 2));
    labelled.metadata.resource_version = None;
    assert_eq!(refusal(widgets.replace("a", &Default::default(), &labelled).await), "422 Invalid");
    subject.undefine(&group).await;
}

async fn a_finalizer_holds_up_a_delete(subject: Subject) {
    subject.create(json!({"name": "a", "finalizers": ["example.com/a"]})).await.unwrap();
    assert!(subject.maps().delete("a", &Default::default()).await.unwrap().is_left());
    assert!(subject.maps().get("a").await.unwrap().metadata.deletion_timestamp.is_some());
    let finalizers = |list: Value| subject.merge("a", json!({"metadata": {"finalizers": list}}));
    assert_eq!(refusal(finalizers(json!(["example.com/b"])).await), "422 Invalid");
    finalizers(json!([])).await.unwrap();
    assert_eq!(refusal(subject.maps().delete("a", &Default::default()).await), "404 NotFound");
}

async fn a_delete_is_answered_with_the_object_or_a_status(subject: Subject) {
    subject.add("a", "web").await;
    assert!(subject.maps().delete("a", &Default::default()).await.unwrap().is_right());
    let accounts = Api::<ServiceAccount>::namespaced(subject.client.clone(), &subject.namespace);
    accounts.create(&Default::default(), &typed(json!({"metadata": {"name": "a"}}))).await.unwrap();
    assert!(accounts.delete("a", &Default::default()).await.unwrap().is_left());
}

async fn a_secret_stores_its_strings_as_data(subject: Subject) {
    let secrets = Api::<Secret>::namespaced(subject.client.clone(), &subject.namespace);
    let secret =
        json!({"metadata": {"name": "a"}, "data": {"a": "MQ=="}, "stringData": {"b": "2"}});
    let secret = secrets.create(&Default::default(), &typed(secret)).await.unwrap();
    assert_eq!((json!(secret.data), secret.string_data), (json!({"a": "MQ==", "b": "Mg=="}), None));
    let opaque = secrets.list(&ListParams::default().fields("type=Opaque")).await.unwrap();
    assert_eq!(names(opaque), ["a"]);
}

async fn all_pages_come_from_one_snapshot(subject: Subject) {
    for name in ["d", "b", "a", "c"] {
        subject.add(name, "web").await;
    }
    let (maps, page) = (subject.maps(), ListParams::default().limit(2));
    let one = maps.list(&page).await.unwrap();
    subject.delete("c").await;
    subject.add("e", "web").await;
    let next = page.clone().continue_token(one.metadata.continue_.as_ref().unwrap());
    let two = maps.list(&next).await.unwrap();
    assert_eq!(two.metadata.resource_version, one.metadata.resource_version);
    assert_eq!(two.metadata.continue_.as_deref().unwrap_or_default(), "");
    assert_eq!([names(one), names(two)], [["a", "b"], ["c", "d"]]);
    assert_eq!(refusal(maps.list(&page.continue_token("nonsense")).await), "400 BadRequest");
}

async fn selectors_narrow_a_list(subject: Subject) {
    let pods = Api::<Pod>::namespaced(subject.client.clone(), &subject.namespace);
    for (name, app, node) in [("a", "web", "n1"), ("b", "web", ""), ("c", "db", "n1")] {
        let pod = typed(json!({
            "metadata": {"name": name, "labels": {"app": app}},
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "main"}]},
        }));
        pods.create(&Default::default(), &pod).await.unwrap();
    }
    let list = async |labels, fields| {
        pods.list(&ListParams::default().labels(labels).fields(fields)).await.map(names)
    };
    assert_eq!(list("app in (web),!tier", "").await.unwrap(), ["a", "b"]);
    assert_eq!(list("", "spec.nodeName=n1").await.unwrap(), ["a", "c"]);
    assert_eq!(list("app=web", "metadata.name!=a,spec.nodeName=").await.unwrap(), ["b"]);
    assert_eq!(refusal(list("app in", "").await), "400 BadRequest");
    assert_eq!(refusal(list("", "spec.priority=1").await), "400 BadRequest");
}

async fn a_watch_resumes_and_follows_its_selector(subject: Subject) {
    let version = subject.add("a", "web").await.resource_version().unwrap();
    subject.add("b", "db").await;
    subject.merge("a", json!({"data": {"value": "2"}})).await.unwrap();
    subject.merge("a", json!({"metadata": {"labels": {"app": "db"}}})).await.unwrap();
    let (maps, web) = (subject.maps(), WatchParams::default().labels("app=web"));
    let watch = maps.watch(&web, &version).await.unwrap();
    subject.merge("b", json!({"metadata": {"labels": {"app": "web"}}})).await.unwrap();
    subject.delete("b").await;
    let expected = ["modified a", "deleted a of web", "added b", "deleted b of web"];
    assert_eq!(first(4, watch).await, expected);
}

async fn a_streaming_list_ends_with_a_bookmark(subject: Subject) {
    subject.add("a", "web").await;
    let maps = subject.maps();
    let watch = maps.watch(&WatchParams::streaming_lists(), "").await.unwrap();
    let mut watch = watch.boxed();
    let end = r#"bookmark {"k8s.io/initial-events-end": "true"}"#;
    assert_eq!(first(2, &mut watch).await, ["added a", end]);
    subject.add("b", "web").await;
    assert_eq!(first(1, watch).await, ["added b"]);
}

async fn informers_get_whole_objects_or_metadata_by_either_kind_of_list(subject: Subject) {
    for name in ["a", "b", "c"] {
        subject.add(name, "web").await;
    }
    let whole = Watch::of::<ConfigMap>().namespace(&subject.namespace);
    for streaming in [true, false] {
        for (watch, value) in [(whole.clone(), Some("1")), (whole.clone().metadata_only(), None)] {
            let maps = subject.manager(streaming).informer(watch);
            synced(&maps).await;
            let objects = maps.snapshot(&Query::all()).into_iter();
            let values: Vec<_> =
                objects.map(|o| o.field::<String>("/data/value").unwrap()).collect();
            assert_eq!(values, vec![value.map(String::from); 3]);

            let heard = Recorder::of(maps.subscribe().1.matching(|map| map.name() == "d"));
            subject.add("d", "web").await;
            subject.delete("d").await;
            heard.heard("Deleted one/d").await;
        }
    }
}

async fn a_custom_resource_comes_and_goes(subject: Subject) {
    let group = Crd::unique_group();
    let widgets = subject.manager(true).informer(format!("widgets.{group}").parse().unwrap());
    let heard = Recorder::of(widgets.events());
    let not_served = vec![(CacheState::Unavailable, Some(Reason::NotServed))];
    eventually_eq("no widgets", not_served.clone(), async || state_of(&widgets, "one")).await;

    subject.widgets(&group).await;
    heard.heard("Added one/a").await;
    subject.undefine(&group).await;
    eventually_eq("no widgets", not_served, async || state_of(&widgets, "one")).await;
    heard.heard("Deleted one/a").await;
}

async fn invalid_names_and_labels_are_refused_and_empty_maps_dropped(subject: Subject) {
    let maps = Api::<ConfigMap>::namespaced(subject.client.clone(), &subject.namespace);
    let create = async |name: &str, labels: Value| {
        let map = json!({"metadata": {"name": name, "labels": labels}, "data": {}});
        maps.create(&Default::default(), &serde_json::from_value(map).unwrap()).await
    };
    for (name, labels) in [
        ("Upper", json!({})),
        ("under_score", json!({})),
        (&"a".repeat(254), json!({})),
        ("a", json!({"a/b/c": ""})),
        ("a", json!({"key": "eu@1"})),
        ("a", json!({"key": "a".repeat(64)})),
    ] {
        let refusal = create(name, labels).await.unwrap_err();
        assert!(matches!(&refusal, kube::Error::Api(status) if status.code == 422), "{refusal}");
    }
    assert_eq!(create("a.b-c", json!({"example.com/key": ""})).await.unwrap().data, None);
}
