//! Members that define one custom resource differently.

use serde_json::{Value, json};
use testkit::Crd;

use super::{
    fleets::Pair,
    front::{Front, TABLE},
    listener::Listener,
};

/// `eu` has the widget `a` and `us` has `b`, each under a definition that a function has changed.
struct Rivals {
    pair: Pair,
    group: String,
    front: Front,
    definitions: [Crd; 2],
}

impl Rivals {
    async fn start(changes: [fn(&mut Value); 2]) -> Self {
        let (pair, group) = (Pair::new().await, Crd::unique_group());
        let install = async |cluster: &testkit::Cluster, change: fn(&mut Value), name| {
            let mut definition = Crd::widgets(&group);
            change(&mut definition);
            let crd = cluster.install_crd(definition).await;
            let spec = json!({"colour": "red", "hue": "crimson"});
            let mut object = crd.object(&pair.namespace, name, spec);
            if crd.definition()["spec"]["scope"] == "Cluster" {
                object["metadata"] = json!({"name": name});
            }
            cluster.apply(object).await;
            crd
        };
        let definitions =
            [install(&pair.eu, changes[0], "a").await, install(&pair.us, changes[1], "b").await];
        let front = Front::ready(pair.fleet(&[definitions[0].name()]).gateway()).await;
        Self { pair, group, front, definitions }
    }

    /// The paths of the widgets in the namespace, and outside any.
    fn paths(&self, view: &str) -> [String; 2] {
        let root = format!("{view}/apis/{}/v1", self.group);
        [format!("{root}/namespaces/{}/widgets", self.pair.namespace), format!("{root}/widgets")]
    }
}

fn cluster_scoped(definition: &mut Value) {
    definition["spec"]["scope"] = "Cluster".into();
}

#[tokio::test]
async fn members_that_disagree_on_the_scope_are_each_read_by_their_own() {
    let rivals = Rivals::start([cluster_scoped, |_| {}]).await;
    let (front, [within, outside]) = (&rivals.front, rivals.paths(""));
    for (path, name, other) in [(&within, "b", "eu"), (&outside, "a", "us")] {
        let list = front.get(path).await;
        assert_eq!(list.names(), [name], "{}", list.json);
        list.assert_warns(&format!("{other} has them only as"));
        assert_eq!(front.code(&format!("{path}/{name}")).await, 200);
    }
    front.get(&format!("{within}/a")).await.assert_refused(503, "only as cluster-scoped");
    front.get(&format!("{outside}/b")).await.assert_refused(503, "only as namespaced");

    let [within, outside] = rivals.paths("/qualified");
    for (path, code) in [
        (format!("{within}/b@us"), 200),
        (format!("{outside}/a@eu"), 200),
        (format!("{within}/a@eu"), 400),
        (format!("{outside}/b@us"), 400),
        (format!("{within}/none@us"), 404),
        (within, 400),
        (outside, 400),
    ] {
        assert_eq!(front.code(&path).await, code, "{path}");
    }

    let listener = Listener::start(front).await;
    let resource = format!("widgets.{}", rivals.group);
    let get = ["get", &resource, "-n", &rivals.pair.namespace, "-oname"];
    for (view, member) in [("/clusters/eu", &rivals.pair.eu), ("/clusters/us", &rivals.pair.us)] {
        assert_eq!(listener.kubectl(view).run(get).await, member.kubectl().run(get).await);
    }
}

#[tokio::test]
async fn an_object_of_another_kind_is_found_and_states_its_own() {
    let rivals =
        Rivals::start([|_| {}, |crd| crd["spec"]["names"]["kind"] = "Gadget".into()]).await;
    let (front, [path, _]) = (&rivals.front, rivals.paths(""));
    for (name, kind) in [("a", "Widget"), ("b", "Gadget")] {
        assert_eq!(front.get(&format!("{path}/{name}")).await.json["kind"], kind);
    }
    assert_eq!(front.code(&format!("{path}/none")).await, 404);
    front.get(&path).await.assert_warns("/v1 Gadget");
    assert_eq!(front.code(&format!("/qualified{path}")).await, 400);

    let [widgets, gadgets] = &rivals.definitions;
    let Pair { eu, us, namespace, .. } = &rivals.pair;
    eu.apply(widgets.object(namespace, "c", json!({}))).await;
    us.apply(gadgets.object(namespace, "c", json!({}))).await;
    front.until(&format!("{path}/c"), |answer| answer.code == 409).await;
    let in_us = format!("{path}?labelSelector=fleetwatch.dev/cluster%3Dus");
    assert_eq!(front.with("kubectl-command", "kubectl wait").code(&in_us).await, 409);
}

#[tokio::test]
async fn each_members_rows_are_read_by_its_own_columns() {
    fn colour_at(definition: &mut Value, path: &str) {
        definition["spec"]["versions"][0]["additionalPrinterColumns"] =
            json!([{"name": "Colour", "type": "string", "jsonPath": path}]);
    }
    let rivals =
        Rivals::start([|crd| colour_at(crd, ".spec.colour"), |crd| colour_at(crd, ".spec.hue")])
            .await;
    let (tables, [path, _]) = (rivals.front.with("accept", TABLE), rivals.paths(""));
    let expected = [json!(["a", "eu", "red"]), json!(["b", "us", "crimson"])];
    let has_rows = |table: &Value| (0..2).all(|row| table["rows"][row]["cells"] == expected[row]);
    tables.until(&path, |table| has_rows(&table.json)).await;
}
