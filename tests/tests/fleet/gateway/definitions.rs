//! Custom resources: their definitions, and members that disagree about them.

use fleetwatch_tests::member;
use serde_json::{Value, json};
use testkit::{Crd, Rule};

use super::{
    fleets::Pair,
    front::{Answer, Front, TABLE, annotation},
    listener::Listener,
};

fn with_columns(group: &str, columns: &[&str]) -> Value {
    let mut definition = Crd::widgets(group);
    let version = &mut definition["spec"]["versions"][0];
    let spec = json!({"type": "object", "properties": {"colour": {"type": "string"}}});
    version["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    version["selectableFields"] = json!([{"jsonPath": ".spec.colour"}]);
    let column = |name: &&str| json!({"name": name, "type": "string", "jsonPath": ".spec.colour"});
    version["additionalPrinterColumns"] = columns.iter().map(column).collect();
    definition["spec"]["names"]["listKind"] = "Widgetry".into();
    definition
}

fn columns(table: &Answer) -> Vec<&str> {
    let columns = table.json["columnDefinitions"].as_array().into_iter().flatten();
    columns.map(|column| column["name"].as_str().unwrap()).collect()
}

fn path(pair: &Pair, view: &str, group: &str, version: &str) -> String {
    format!("{view}/apis/{group}/{version}/namespaces/{}/widgets", pair.namespace)
}

#[tokio::test]
async fn printer_columns_and_selectable_fields_follow_the_definition() {
    let (pair, group) = (Pair::new().await, Crd::unique_group());
    let crd = pair.eu.install_crd(with_columns(&group, &["Colour"])).await;
    for (name, colour) in [("a", "red"), ("b", "blue")] {
        pair.eu.apply(crd.object(&pair.namespace, name, json!({"colour": colour}))).await;
    }
    let fleet = pair.fleet(&[crd.name()]);
    let front = Front::ready(fleet.gateway()).await;
    let (tables, own) = (front.with("accept", TABLE), path(&pair, "/clusters/eu", &group, "v1"));
    tables.until(&own, |table| columns(table) == ["Name", "Colour"]).await;

    let listener = Listener::start(&front).await;
    let get = ["get", crd.name(), "-n", &pair.namespace, "--field-selector=spec.colour=red"];
    let printed = listener.kubectl("/clusters/eu").run(get).await;
    assert_eq!(printed, pair.eu.kubectl().run(get).await);
    assert_eq!(front.get(&own).await.json["kind"], "Widgetry");
    let reports = fleet.registry.members().into_iter().map(|member| member.report());
    assert_eq!(reports.map(|report| report.caches().len()).sum::<usize>(), 2);

    pair.eu.apply(with_columns(&group, &["Colour", "Hue"])).await;
    tables.until(&own, |table| columns(table) == ["Name", "Colour", "Hue"]).await;
}

#[tokio::test]
async fn a_member_that_hides_its_definitions_is_served_with_names_and_ages() {
    let (pair, group) = (Pair::new().await, Crd::unique_group());
    let crd = pair.eu.install_crd(with_columns(&group, &["Colour"])).await;
    pair.eu.apply(crd.object(&pair.namespace, "a", json!({}))).await;
    let user = pair.eu.user().await;
    let _widgets = user.grant(Rule::read(&group, "widgets")).await;
    let fleet = pair.empty_fleet(&[crd.name()]);
    fleet.registry.insert(member("eu", user.kubeconfig()));
    let tables = Front::ready(fleet.gateway()).await.with("accept", TABLE);
    let own = path(&pair, "/clusters/eu", &group, "v1");
    let table = tables.get(&own).await;
    assert!(columns(&table) == ["Name", "Age"] && table.warnings().is_empty(), "{table:?}");

    let get = Rule::new(&["get"], "apiextensions.k8s.io", "customresourcedefinitions");
    let _definition = user.grant(get.named(crd.name())).await;
    tables.until(&own, |table| columns(table) == ["Name", "Colour"]).await;
}

#[tokio::test]
async fn a_member_without_the_resource_is_empty_and_one_at_another_version_is_not() {
    let (pair, group) = (Pair::new().await, Crd::unique_group());
    let stable = pair.eu.install_crd(Crd::widgets(&group)).await;
    pair.eu.apply(stable.object(&pair.namespace, "a", json!({}))).await;
    let fleet = pair.fleet(&[stable.name()]);
    let front = Front::ready(fleet.gateway()).await;
    let at = |view, version| path(&pair, view, &group, version);
    let list = front.get(&at("/qualified", "v1")).await;
    assert!(list.names() == ["a@eu"] && list.warnings().is_empty(), "{list:?}");
    front.until_listed(&at("/clusters/us", "v1"), &[]).await;
    assert_eq!(front.code(&(at("", "v1") + "/b")).await, 404);

    let mut beta = Crd::widgets(&group);
    beta["spec"]["versions"][0]["name"] = "v1beta1".into();
    let beta = pair.us.install_crd(beta).await;
    pair.us.apply(beta.object(&pair.namespace, "b", json!({}))).await;
    front.until_listed(&at("", "v1beta1"), &["b"]).await.assert_warns("eu has them only as");
    front.get(&at("/qualified", "v1")).await.assert_refused(400, "/v1beta1 Widget");
    front.get(&(at("", "v1") + "/b")).await.assert_refused(503, "no data at this version");
    let described = front.get(&format!("/apis/{group}")).await.json;
    assert_eq!(described["preferredVersion"]["version"], "v1");
    assert_eq!(described["versions"][1]["version"], "v1beta1");

    let mut watch = front.follow(&at("", "v1beta1")).await;
    beta.remove().await;
    let deleted = watch.expect(&["DELETED b"]).await.remove(0);
    assert_ne!(annotation(&deleted, "delete-cause"), "Unwatched");
    front.until_listed(&at("/qualified", "v1"), &["a@eu"]).await;
}

#[tokio::test]
async fn a_member_has_one_watch_of_definitions_and_a_new_one_is_read_alone() {
    let (pair, groups) = (Pair::new().await, [(); 2].map(|()| Crd::unique_group()));
    let user = pair.eu.user().await;
    let _grant = user.grant(Rule::everything()).await;
    let old = pair.eu.install_crd(with_columns(&groups[0], &["Colour"])).await;
    let fleet = pair.empty_fleet(&[old.name(), &format!("widgets.{}", groups[1])]);
    fleet.registry.insert(member("eu", user.kubeconfig()));
    let tables = Front::ready(fleet.gateway()).await.with("accept", TABLE);
    let requests = pair.eu.requests().user(user.name()).resource("customresourcedefinitions");
    let await_columns = async |group: &str, expected: &[&str]| {
        let own = path(&pair, "/clusters/eu", group, "v1");
        tables.until(&own, |table| columns(table) == expected).await;
    };
    // Once a change has shown, the watch is open and no read from its start is left to come.
    testkit::eventually("the watch", || async { requests.open() }, |open| *open > 0).await;
    pair.eu.apply(with_columns(&groups[0], &["Hue"])).await;
    await_columns(&groups[0], &["Name", "Hue"]).await;
    let (label, _) = groups[0].split_once('.').unwrap();
    let reads_of_old =
        || requests.all().iter().filter(|r| r.uri.replace("%2D", "-").contains(label)).count();
    let before = reads_of_old();

    let _new = pair.eu.install_crd(with_columns(&groups[1], &["Colour"])).await;
    await_columns(&groups[1], &["Name", "Colour"]).await;
    pair.eu.apply(with_columns(&groups[1], &["Hue"])).await;
    await_columns(&groups[1], &["Name", "Hue"]).await;
    assert!(before > 0);
    assert_eq!((reads_of_old(), requests.verb("watch").count()), (before, 1));
}
