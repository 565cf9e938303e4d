//! Callers that are not looking at the moment when another cluster takes over a member's name.

use std::pin::pin;

use fleetwatch::{ClusterRegistry, Options, Reason};
use futures::{StreamExt, poll};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::time::{sleep, timeout};

use super::script::{MINUTE, SECOND, same_cluster, scripted_member};

#[tokio::test(start_paused = true)]
async fn a_clients_watch_of_a_replaced_cluster_fails_whatever_has_happened_since() {
    let registry = ClusterRegistry::new(Options::default());
    let (member, mut first) = scripted_member("one");
    registry.insert(member);
    let manager = registry.get("one").unwrap();
    let (api, parameters) = (Api::<Pod>::all(manager.client()), Default::default());
    let (events, _reply) =
        tokio::join!(api.watch(&parameters, "10"), async { first.next().await.stream() });
    let mut events = events.unwrap().boxed();

    let (successor, second) = scripted_member("one");
    registry.insert(successor);
    sleep(SECOND).await;
    let (renewed, _third) = same_cluster("one", &second);
    registry.insert(renewed);
    sleep(SECOND).await;

    let event = timeout(MINUTE, events.next()).await.expect("no wait for ever");
    assert!(matches!(event, Some(Err(_))), "{event:?}");
}

#[tokio::test(start_paused = true)]
async fn discovery_that_was_answered_by_a_replaced_cluster_asks_its_successor() {
    let registry = ClusterRegistry::new(Options::default());
    let (member, _first) = scripted_member("one");
    registry.insert(member);
    let manager = registry.get("one").unwrap();
    let mut discovery = pin!(manager.discover());
    assert!(poll!(&mut discovery).is_pending());
    sleep(SECOND).await;

    let (successor, mut second) = scripted_member("one");
    second.intercept("/apis");
    registry.insert(successor);
    let mut groups = second.next().await;
    assert!(poll!(&mut discovery).is_pending());

    let refuse = async {
        loop {
            groups.fail(403, "Forbidden");
            groups = second.next().await;
        }
    };
    tokio::select! {
        outcome = discovery => assert_eq!(outcome.unwrap_err().reason(), Reason::Forbidden),
        () = refuse => {}
    }
}
