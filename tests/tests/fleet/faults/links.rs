//! Real servers behind links that fail, and rights that go.

use std::time::Duration;

use fleetwatch::{CacheState, Lookup, Options, Reason};
use testkit::{Cluster, Namespace, PAGED, Relay, Rule, STREAMING};

use super::observer::{Observer, unchecked};

/// Changes made while the link is down must arrive as themselves, through the resumed watch.
async fn resumes_after(fault: fn(&Relay), options: Options) {
    let cluster = testkit::local(PAGED).await;
    let namespace = cluster.namespace().await;
    let a = cluster.apply(namespace.config_map("a", "1")).await;
    let observer = Observer::synced(&cluster, cluster.kubeconfig(), &namespace, options).await;

    fault(&observer.relay);
    cluster.apply(namespace.config_map("b", "1")).await;
    cluster.apply(namespace.config_map("b", "2")).await;
    cluster.delete(&a).await;
    observer.reaches(CacheState::Stale, Reason::Unreachable).await;
    let find = |name| observer.maps.find("one", Some(namespace.name()), name);
    assert!(matches!((find("a"), find("b")), (Lookup::Found(_), Lookup::Unknown(_))));

    observer.relay.pass();
    observer.converges(&cluster, &namespace).await;
    assert_eq!(observer.heard.changes(), ["Added one/b", "Updated one/b", "Deleted one/a"]);
    assert_eq!(observer.status().relists(), 0);
}

fn impatient() -> Options {
    let (interval, timeout) = (Duration::from_secs(1), Duration::from_secs(3));
    unchecked().ping_interval(interval).ping_timeout(timeout).connect_timeout(timeout)
}

#[tokio::test]
async fn a_cache_resumes_after_refused_connections() {
    resumes_after(Relay::refuse, unchecked()).await;
}

#[tokio::test]
async fn a_cache_resumes_after_reset_connections() {
    resumes_after(Relay::reset, unchecked()).await;
}

/// client-go 374 and kube 1791.
#[tokio::test]
async fn a_cache_notices_a_silently_dead_link_and_resumes_on_a_new_one() {
    resumes_after(Relay::swallow, impatient()).await;
}

async fn fill(cluster: &Cluster, namespace: &Namespace, objects: usize) {
    for number in 0..objects {
        cluster.apply(namespace.config_map(&format!("m{number:02}"), &"x".repeat(40_000))).await;
    }
}

/// Each probe waits behind the list for longer than its timeout.
#[tokio::test]
async fn a_list_gets_through_a_link_that_it_saturates() {
    let cluster = testkit::local(STREAMING).await;
    let namespace = cluster.namespace().await;
    fill(&cluster, &namespace, 20).await;
    let observer = Observer::listing(&cluster, &namespace, impatient(), 100_000).await;
    observer.converges(&cluster, &namespace).await;
}

#[tokio::test]
async fn a_streaming_list_that_is_cut_off_shows_nothing_and_starts_again() {
    let cluster = testkit::local(STREAMING).await;
    let namespace = cluster.namespace().await;
    fill(&cluster, &namespace, 20).await;
    let observer = Observer::listing(&cluster, &namespace, unchecked(), 50_000).await;
    observer.relay.refuse();
    observer.reaches(CacheState::Unavailable, Reason::Unreachable).await;
    assert_eq!(observer.status().objects(), 0);

    cluster.delete(&namespace.config_map("m00", "")).await;
    observer.relay.pass();
    observer.converges(&cluster, &namespace).await;
    assert_eq!(observer.changes().len(), 19);
}

#[tokio::test]
async fn revoked_rights_leave_a_stale_cache_that_resumes_when_they_return() {
    let cluster = testkit::local(PAGED).await;
    let (namespace, user) = (cluster.namespace().await, cluster.user().await);
    let read = || user.grant(Rule::read("", "configmaps").within(&namespace));
    let (grant, a) = (read().await, cluster.apply(namespace.config_map("a", "1")).await);
    let observer = Observer::synced(&cluster, user.kubeconfig(), &namespace, unchecked()).await;

    grant.revoke().await;
    // The server checks rights only when a watch begins.
    observer.relay.cut();
    observer.reaches(CacheState::Stale, Reason::Forbidden).await;
    cluster.delete(&a).await;
    assert_eq!(observer.status().objects(), 1);
    assert!(observer.manager.health().is_ready());

    let _grant = read().await;
    observer.converges(&cluster, &namespace).await;
    assert_eq!(observer.changes(), ["Deleted one/a"]);
}
