//! A member whose connection is replaced in the registry.

use fleetwatch::{ClusterRegistry, Event, Federation};
use fleetwatch_tests::{Recorder, member, synced};
use testkit::{PAGED, Rule, STREAMING, eventually_eq};

use super::observer::{config_maps, unchecked};

#[tokio::test]
async fn new_addresses_and_credentials_cost_no_list_and_lose_or_repeat_no_event() {
    let cluster = testkit::local(STREAMING).await;
    let (namespace, user) = (cluster.namespace().await, cluster.user().await);
    let _grant = user.grant(Rule::read("", "configmaps").within(&namespace)).await;
    let (relay, relayed) = cluster.relay();
    let ways = [&relayed, &user.kubeconfig().via(relay.address()), cluster.kubeconfig()];

    let registry = ClusterRegistry::new(unchecked());
    registry.insert(member("one", ways[2]));
    let maps = Federation::new(registry.clone()).informer(config_maps(&namespace));
    synced(&maps).await;
    let (heard, client) = (Recorder::of(maps.events()), registry.get("one").unwrap().client());
    let values = async || {
        let events = heard.events();
        let objects = events.iter().filter_map(Event::object);
        Vec::from_iter(objects.map(|map| map.field::<String>("/data/value").unwrap().unwrap()))
    };

    let mut written = Vec::new();
    for way in ways.into_iter().cycle().take(9) {
        // Writes come before, amid and after each swap.
        for step in 0..4 {
            written.push(written.len().to_string());
            cluster.apply(namespace.config_map("a", written.last().unwrap())).await;
            if step == 1 {
                registry.insert(member("one", way));
            }
        }
        eventually_eq("every value, once", written.clone(), values).await;
    }
    let requests = cluster.requests().namespace(&namespace).resource("configmaps").all();
    let (lists, resumes): (Vec<_>, Vec<_>) =
        requests.iter().partition(|request| !request.uri.contains("resourceVersion="));
    assert_eq!((lists.len(), resumes.len()), (1, 9));
    client.apiserver_version().await.unwrap();
    eventually_eq("the old connections to close", 0, async || relay.open()).await;
}

/// karmada 7152.
#[tokio::test]
async fn a_connection_to_another_cluster_starts_the_member_afresh() {
    let (old, new) = tokio::join!(testkit::local(PAGED), testkit::local(STREAMING));
    let namespace = old.namespace().await;
    let _same_name = new.namespace_named(&namespace).await;
    old.apply(namespace.config_map("old", "1")).await;
    new.apply(namespace.config_map("new", "1")).await;

    let registry = ClusterRegistry::new(unchecked());
    registry.insert(member("one", old.kubeconfig()));
    let maps = Federation::new(registry.clone()).informer(config_maps(&namespace));
    let (heard, client) = (Recorder::of(maps.events()), registry.get("one").unwrap().client());
    heard.heard("one Synced").await;

    registry.insert(member("one", new.kubeconfig()));
    assert!(client.apiserver_version().await.is_err(), "not one request may reach the new cluster");
    heard.heard("Added one/new").await;
    assert_eq!(heard.changes(), ["Added one/old", "Unwatched one/old", "Added one/new"]);
}
