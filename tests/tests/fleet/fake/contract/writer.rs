//! Server-side apply, the `Writer` and typed reads.

use fleetwatch::{Error, Handler, Object, Query, Reason, TypedEvent, TypedInformer, Watch, Writer};
use fleetwatch_tests::synced;
use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::{core::v1::ConfigMap, events::v1::Event};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::EventType,
};
use serde::Deserialize;
use serde_json::{Value, json};
use testkit::within;

use super::{Subject, typed};

on_both![
    an_apply_removes_only_its_own_fields_and_conflicts_unless_forced,
    an_owner_reference_never_leaves_its_cluster_or_namespace,
    a_delete_spares_a_newer_object_of_the_name,
    finalizers_are_changed_only_from_the_newest_version,
    repeats_of_an_event_are_counted,
    a_failed_write_has_a_stable_reason,
    a_read_after_a_wait_shows_the_write,
    a_typed_handler_also_hears_of_what_does_not_fit,
];

impl Subject {
    async fn tools(&self) -> (Writer, TypedInformer<ConfigMap>) {
        let manager = self.manager(true);
        let maps = manager.informer(Watch::of::<ConfigMap>().namespace(&self.namespace)).typed();
        synced(&maps).await;
        (manager.writer("example.com/test"), maps)
    }

    fn map(&self, name: &str, data: Value) -> ConfigMap {
        typed(json!({"metadata": {"name": name, "namespace": self.namespace}, "data": data}))
    }

    async fn read(&self, writer: &Writer, name: &str) -> Option<Object> {
        let found = writer.get::<ConfigMap>("one", Some(&self.namespace), name).await.unwrap();
        found.map(|map| map.object().clone())
    }
}

fn reason<T>(outcome: Result<T, impl Into<Error>>) -> Option<Reason> {
    outcome.err().map(|error| error.into().reason())
}

async fn an_apply_removes_only_its_own_fields_and_conflicts_unless_forced(subject: Subject) {
    let (writer, _maps) = subject.tools().await;
    let gently = async |data| {
        let (map, other) = (subject.map("a", data), PatchParams::apply("other"));
        subject.maps().patch("a", &other, &Patch::Apply(map)).await
    };
    let own = subject.map("a", json!({"own": "1", "both": "1", "dropped": "1"}));
    let first = writer.apply("one", &own).await.unwrap();
    assert_eq!(
        writer.apply("one", &own).await.unwrap().resource_version(),
        first.resource_version()
    );
    assert_eq!(reason(gently(json!({"own": "2"})).await), Some(Reason::Conflict));
    gently(json!({"both": "1", "theirs": "1"})).await.unwrap();
    subject.merge("a", json!({"data": {"own": "drifted", "edited": "1"}})).await.unwrap();

    let last = writer.apply("one", &subject.map("a", json!({"own": "1"}))).await.unwrap();
    assert_eq!(json!(last.data), json!({"own": "1", "both": "1", "theirs": "1", "edited": "1"}));
}

async fn an_owner_reference_never_leaves_its_cluster_or_namespace(subject: Subject) {
    let (writer, _maps) = subject.tools().await;
    subject.add("owner", "web").await;
    let owner = subject.read(&writer, "owner").await.unwrap();
    let mut child = subject.map("child", json!({"a": "1"}));
    writer.apply_owned(&owner, &child).await.unwrap();
    let mut stored = writer.apply_owned(&owner, &child).await.unwrap();
    let [reference] = stored.owner_references() else { panic!("{stored:?}") };
    assert_eq!(
        (&*reference.uid, &*reference.kind, reference.controller),
        (owner.uid(), "ConfigMap", Some(true))
    );

    stored.metadata.managed_fields = None;
    assert_eq!(reason(writer.apply("one", &stored).await), Some(Reason::InvalidInput));
    child.metadata.namespace = Some("default".into());
    assert_eq!(reason(writer.apply_owned(&owner, &child).await), Some(Reason::InvalidInput));
}

async fn a_delete_spares_a_newer_object_of_the_name(subject: Subject) {
    let (writer, maps) = subject.tools().await;
    subject.add("a", "old").await;
    let old = subject.read(&writer, "a").await.unwrap();
    subject.delete("a").await;
    subject.add("a", "new").await;
    writer.delete(&old).await.unwrap();
    let new = subject.read(&writer, "a").await.unwrap();

    writer.delete(&new).await.unwrap();
    maps.wait_for_deletion(&new).await.unwrap();
    assert!(maps.get(&new.key()).unwrap().is_none());
    writer.delete(&new).await.unwrap();
}

async fn finalizers_are_changed_only_from_the_newest_version(subject: Subject) {
    let (writer, _maps) = subject.tools().await;
    let newest = async || subject.read(&writer, "a").await.unwrap();
    subject.add("a", "web").await;
    let first = newest().await;
    assert!(writer.add_finalizer(&first, "example.com/one").await.unwrap());
    assert_eq!(
        reason(writer.add_finalizer(&first, "example.com/two").await),
        Some(Reason::Conflict)
    );
    assert!(writer.add_finalizer(&newest().await, "example.com/two").await.unwrap());
    assert!(!writer.add_finalizer(&newest().await, "example.com/one").await.unwrap());

    subject.delete("a").await;
    writer.remove_finalizer(&newest().await, "example.com/one").await.unwrap();
    let last = newest().await;
    assert!(last.is_deleting() && !first.is_deleting());
    writer.remove_finalizer(&last, "example.com/two").await.unwrap();
    assert!(subject.read(&writer, "a").await.is_none());
    writer.remove_finalizer(&last, "example.com/two").await.unwrap();
}

async fn repeats_of_an_event_are_counted(subject: Subject) {
    let (writer, _maps) = subject.tools().await;
    subject.add("a", "web").await;
    let map = subject.read(&writer, "a").await.unwrap();
    for _ in 0..3 {
        writer.record(&map, EventType::Warning, "Drifted", &"€".repeat(2000)).await.unwrap();
    }
    let events = Api::<Event>::namespaced(subject.client.clone(), &subject.namespace);
    let [event] = &events.list(&Default::default()).await.unwrap().items[..] else { panic!() };
    assert_eq!(event.series.as_ref().map(|series| series.count), Some(3));
    assert_eq!(event.regarding.as_ref().unwrap().uid.as_deref(), Some(map.uid()));
}

async fn a_failed_write_has_a_stable_reason(subject: Subject) {
    let (writer, _maps) = subject.tools().await;
    let apply = async |kind: &str, namespace: &str, name: &str| {
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        reason(writer.apply("one", &object).await)
    };
    assert_eq!(apply("ConfigMap", &subject.namespace, "Not_A_Name").await, Some(Reason::Rejected));
    assert_eq!(apply("ConfigMap", "no-such-namespace", "a").await, Some(Reason::NotFound));
    assert_eq!(apply("Gadget", &subject.namespace, "a").await, Some(Reason::NotServed));
    for (namespace, name) in
        [("default", "../secrets/a"), ("default", ""), ("..", "a"), ("default", "a?dryRun=All")]
    {
        assert_eq!(apply("ConfigMap", namespace, name).await, Some(Reason::InvalidInput), "{name}");
    }
    subject.add("a", "web").await;
    assert_eq!(reason(subject.create(json!({"name": "a"})).await), Some(Reason::Conflict));
    assert_eq!(reason(subject.merge("b", json!({})).await), Some(Reason::NotFound));
}

async fn a_read_after_a_wait_shows_the_write(subject: Subject) {
    let (writer, maps) = subject.tools().await;
    let mut last = ConfigMap::default();
    for round in 0..20 {
        last = writer
            .apply("one", &subject.map("a", json!({"round": round.to_string()})))
            .await
            .unwrap();
        maps.wait_for("one", &last).await.unwrap();
        assert_eq!(
            maps.find("one", Some(&subject.namespace), "a").unwrap().unwrap().data,
            last.data
        );
    }
    assert!(maps.list(&Query::all()).unwrap().iter().any(|map| map.data == last.data));
    let cached = maps.find("one", Some(&subject.namespace), "a").unwrap().unwrap();
    subject.delete("a").await;
    maps.wait_for_deletion(cached.object()).await.unwrap();
    maps.wait_for("one", &last).await.unwrap();
    assert_eq!(reason(maps.wait_for("other", &last).await), Some(Reason::InvalidInput));
    assert_eq!(reason(maps.find("one", Some("elsewhere"), "a")), Some(Reason::InvalidInput));
}

async fn a_typed_handler_also_hears_of_what_does_not_fit(subject: Subject) {
    #[derive(Deserialize)]
    struct Settings {
        data: Mode,
    }
    #[derive(Deserialize)]
    struct Mode {
        mode: String,
    }
    let ((writer, maps), (sender, mut heard)) = (subject.tools().await, mpsc::unbounded());
    let handler = Handler::typed(move |event: TypedEvent<Settings>| {
        let line = match event {
            TypedEvent::Added(new) => Some(new.data.mode.clone()),
            TypedEvent::Undecodable { event, .. } => {
                Some(format!("{} is odd", event.object().unwrap().name()))
            }
            _ => None,
        };
        line.into_iter().for_each(|line| sender.unbounded_send(line).unwrap());
        async {}
    });
    let _registration = maps.register(&handler.matching(|map| map.name().len() == 1));
    writer.apply("one", &subject.map("a", json!({"mode": "on"}))).await.unwrap();
    writer.apply("one", &subject.map("b", json!({"other": "1"}))).await.unwrap();
    assert_eq!(
        within("two events", heard.by_ref().take(2).collect::<Vec<_>>()).await,
        ["on", "b is odd"]
    );
}
