//! The custom resources, and a registry that is fed from them.

use fleetwatch::{
    Action, ClusterRegistry, ClusterSelector, Error, Federation, GroupResource, Key, Lookup,
    Reason, Reconciler, Wait, Watch,
};
use fleetwatch_hub::{Hub, Inventory, MemberCluster, MemberClusterSpec, SecretKeyRef, WatchTarget};
use fleetwatch_tests::{connection, quick, synced};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use testkit::{Cluster, HUB, PAGED, PATIENCE, Rule, eventually, eventually_eq, unique};

/// The definitions stay, and so do other tests' objects: look only at members of your own.
async fn hub_with_crds() -> Cluster {
    let hub = testkit::local(HUB).await;
    for crd in fleetwatch_hub::crds() {
        hub.wait_for_crd(&hub.apply(crd).await).await;
    }
    hub
}

fn secret(namespace: &str, name: &str, kubeconfig: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name},
        "stringData": {"kubeconfig": kubeconfig},
    })
}

async fn fails_with(registry: &ClusterRegistry, name: &str, reason: Reason) {
    let probe = || async { registry.get(name)?.health().error().map(|error| error.reason()) };
    eventually_eq("the member's failure", Some(reason), probe).await;
}

#[tokio::test]
async fn a_registry_follows_member_clusters_and_their_secrets() {
    let (cluster, remote) = (hub_with_crds().await, testkit::shared(PAGED).await);
    let (home, elsewhere) = (cluster.namespace().await, cluster.namespace().await);
    let (shop, name) = (remote.namespace().await, unique("eu"));
    remote.apply(shop.config_map("settings", "on")).await;
    let kubeconfig = remote.kubeconfig().text();
    cluster.apply(secret(&elsewhere, &name, &kubeconfig)).await;
    let spec = MemberClusterSpec::new(SecretKeyRef::new(&name));
    let entry = cluster.apply(MemberCluster::new(&name, spec)).await;

    // Nothing is known of the fleet while the hub has never answered.
    let (relay, through_relay) = cluster.relay();
    relay.refuse();
    let registry = ClusterRegistry::new(quick());
    let hub = Hub::new(connection(&through_relay), quick());
    let hub = hub.namespace(home.name()).source_namespaces([elsewhere.name()]);
    hub.feed(Inventory::MemberCluster, &registry);
    let problems = || async { registry.problems() };
    let outage =
        |all: &Vec<fleetwatch::Error>| all.iter().any(|p| p.reason() == Reason::Unreachable);
    eventually("the outage is reported", problems, outage).await;
    assert!(!registry.is_loaded());

    relay.pass();
    fails_with(&registry, &name, Reason::SecretNotFound).await;
    cluster.apply(secret(&home, &name, "{")).await;
    fails_with(&registry, &name, Reason::InvalidKubeconfig).await;

    cluster.apply(secret(&home, &name, &kubeconfig)).await;
    cluster.patch(&entry, json!({"metadata": {"labels": {"owner": name}}})).await;
    let own = Federation::new(registry.clone()).select(format!("owner={name}").parse().unwrap());
    let settings = own.informer(Watch::of::<ConfigMap>().namespace(shop.name()));
    let found = || async { settings.find(&name, Some(&shop), "settings").found().is_some() };
    eventually_eq("the member is cached", true, found).await;

    relay.refuse();
    eventually("the outage is reported", problems, outage).await;
    synced(&settings).await;
    assert!(found().await);

    cluster.delete(&entry).await;
    relay.pass();
    eventually_eq("the member leaves", true, || async { registry.get(&name).is_none() }).await;
}

#[tokio::test]
async fn secrets_that_may_not_be_read_fail_their_members_and_hold_up_no_wait() {
    let (cluster, name) = (hub_with_crds().await, unique("eu"));
    let user = cluster.user().await;
    let _grant = user.grant(Rule::read("fleetwatch.dev", "memberclusters")).await;
    let spec = MemberClusterSpec::new(SecretKeyRef::new(&name));
    let entry = cluster.apply(MemberCluster::new(&name, spec)).await;

    let registry = ClusterRegistry::new(quick());
    Hub::new(connection(user.kubeconfig()), quick()).feed(Inventory::MemberCluster, &registry);
    let all = Federation::new(registry.clone()).informer(Watch::of::<ConfigMap>());
    assert!(all.wait_synced(Wait::settled().timeout(PATIENCE)).await.is_settled());
    fails_with(&registry, &name, Reason::Forbidden).await;
    cluster.delete(&entry).await;
}

#[tokio::test]
async fn an_inventory_that_may_not_be_listed_leaves_the_fleet_unknown_and_its_keys_waiting() {
    let (cluster, remote) = (hub_with_crds().await, testkit::shared(PAGED).await);
    let (home, shop, name) = (cluster.namespace().await, remote.namespace().await, unique("eu"));
    cluster.apply(secret(&home, &name, &remote.kubeconfig().text())).await;
    let spec = MemberClusterSpec::new(SecretKeyRef::new(&name));
    let entry = cluster.apply(MemberCluster::new(&name, spec)).await;
    let user = cluster.user().await;
    let _secrets = user.grant(Rule::read("", "secrets").within(&home)).await;
    let (relay, _) = cluster.relay();
    let registry = ClusterRegistry::new(quick());
    let hub = Hub::new(connection(&user.kubeconfig().via(relay.address())), quick());
    hub.namespace(home.name()).feed(Inventory::MemberCluster, &registry);
    let maps =
        Federation::new(registry.clone()).informer(Watch::of::<ConfigMap>().namespace(shop.name()));
    let reason = || async { registry.membership_error().map(|error| error.reason()) };

    let report = maps.wait_synced(Wait::settled().timeout(PATIENCE)).await;
    assert!(report.is_settled() && !report.is_synced(), "{report}");
    assert!(report.to_string().contains("memberclusters"), "{report}");
    let key = Key::new(name.as_str(), GroupResource::of::<ConfigMap>(), "none").within(&shop);
    assert!(matches!(maps.get(&key), Lookup::Unknown(_)));
    assert_eq!(registry.api(&key).await.unwrap_err().reason(), Reason::Forbidden);
    let reconciler = Reconciler::builder(&maps).start(async |_| Ok::<_, Error>(Action::done()));
    reconciler.enqueue(key);
    eventually_eq("the key to be held", 1, async || reconciler.stats().waiting).await;

    let grant = user.grant(Rule::read("fleetwatch.dev", "memberclusters")).await;
    eventually_eq("the members to be known", None, reason).await;
    eventually("the key to run", async || reconciler.stats().runs, |runs| *runs > 0).await;

    // The members that are known stay, but others may join unseen.
    grant.revoke().await;
    relay.cut();
    eventually_eq("the refusal", Some(Reason::Forbidden), reason).await;
    assert!(registry.get(&name).is_some());
    cluster.delete(&entry).await;
}

#[tokio::test]
async fn an_inventory_that_the_hub_does_not_serve_hides_no_member() {
    let (cluster, registry) = (testkit::shared(PAGED).await, ClusterRegistry::new(quick()));
    Hub::new(connection(cluster.kubeconfig()), quick()).feed(Inventory::Karmada, &registry);
    synced(&Federation::new(registry.clone()).informer(Watch::of::<ConfigMap>())).await;
    assert_eq!((registry.membership_error(), registry.problems().len()), (None, 1));
}

#[tokio::test]
async fn a_missing_right_says_to_join_again_only_in_a_member_that_join_made() {
    let (cluster, remote) = (hub_with_crds().await, testkit::shared(PAGED).await);
    let (home, user, name) = (cluster.namespace().await, remote.user().await, unique("eu"));
    cluster.apply(secret(&home, &name, &user.kubeconfig().text())).await;
    let spec = MemberClusterSpec::new(SecretKeyRef::new(&name));
    let entry = cluster.apply(MemberCluster::new(&name, spec)).await;
    let registry = ClusterRegistry::new(quick());
    let hub = Hub::new(connection(cluster.kubeconfig()), quick()).namespace(home.name());
    hub.feed(Inventory::MemberCluster, &registry);
    let own = Federation::new(registry).select(ClusterSelector::names([&name]));
    let maps = own.informer(Watch::of::<ConfigMap>());
    let report = async || maps.report().to_string();
    eventually("the refusal", report, |text| text.contains("grant the right")).await;

    let account = json!({"fleetwatch.dev/joined-account": "fleetwatch-access/reader"});
    cluster.patch(&entry, json!({"metadata": {"annotations": account}})).await;
    let advice = format!("run join again as `cluster-manager join {name} --refresh`");
    eventually("the advice", report, |text| text.contains(&advice)).await;
    cluster.delete(&entry).await;
}

#[tokio::test]
async fn the_hub_refuses_malformed_objects_and_explains_the_fields() {
    let kubectl = hub_with_crds().await.kubectl();
    let reference = json!({"kubeconfigSecretRef": {"name": "a"}});
    let pods = |field: &str, value| json!({"resources": [{"resource": "pods", field: value}]});
    for (kind, name, spec, complaint) in [
        ("MemberCluster", "a".repeat(64), reference, "at most 63 characters"),
        ("MemberCluster", "a".into(), json!({}), "spec.kubeconfigSecretRef: Required"),
        ("MemberCluster", "a".into(), json!({"kubeconfigSecretRef": {"name": "b/c"}}), "Ref.name"),
        (
            "MemberCluster",
            "a".into(),
            json!({"kubeconfigSecretRef": {"name": "a"}, "namespaces": [".."]}),
            "spec.namespaces[0]",
        ),
        ("WatchTarget", "a".into(), json!({"resources": []}), "at least 1 items"),
        ("WatchTarget", "a".into(), json!({"resources": [{"resource": "Pod"}]}), "[0].resource"),
        ("WatchTarget", "a".into(), pods("group", json!("apps/v1")), "[0].group"),
        ("WatchTarget", "a".into(), pods("namespaces", json!(["*"])), "namespaces[0]"),
        ("WatchTarget", "a".into(), pods("dropFields", json!(["spec"])), "dropFields[0]"),
    ] {
        let object = json!({
            "apiVersion": "fleetwatch.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec,
        });
        let create = ["create", "--dry-run=server", "--validate=false", "-f", "-"];
        let output = kubectl.output_with_input(create, &object.to_string()).await;
        assert!(output.stderr.contains(complaint), "{object}: {output:?}");
    }
    for (field, text) in [
        ("memberclusters.spec.namespaces", "Confines every watch"),
        ("watchtargets.spec.resources.dropFields", "JSON pointers"),
    ] {
        let explain = || async { kubectl.output(["explain", field]).await.stdout };
        eventually("the field is explained", explain, |out| out.contains(text)).await;
    }
}

/// The files have every field of release 0.1.0. Later ones must open them, so never edit them.
#[tokio::test]
async fn the_hub_and_the_types_keep_every_field_of_stored_objects() {
    async fn check<K: Serialize + DeserializeOwned>(hub: &Cluster, text: &str) {
        let mut stored: Value = serde_json::from_str(text).unwrap();
        stored["metadata"]["name"] = unique("stored").into();
        hub.create(&stored).await;
        let kept = hub.patch_status(&stored, stored["status"].clone()).await;
        hub.delete(&stored).await;
        let typed = json!(serde_json::from_value::<K>(kept).unwrap());
        assert_eq!((&typed["spec"], &typed["status"]), (&stored["spec"], &stored["status"]));
    }
    let hub = hub_with_crds().await;
    check::<MemberCluster>(&hub, include_str!("hub/member-cluster.json")).await;
    check::<WatchTarget>(&hub, include_str!("hub/watch-target.json")).await;
}
