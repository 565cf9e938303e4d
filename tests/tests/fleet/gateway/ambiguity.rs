//! No client gets one member's answer for another's, or an empty answer without its cause.

use fleetwatch::ClusterSelector;
use serde_json::json;
use testkit::{Crd, Kubectl};

use super::{
    fleets::{Fleet, Pair},
    front::{Front, idle},
    listener::Listener,
};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Requires that the command fails, and says this.
async fn assert_fails(kubectl: &Kubectl, command: &str, words: &str) {
    let output = kubectl.output(command.split(' ')).await;
    assert!(!output.status.success() && output.stderr.contains(words), "{command}: {output:?}");
}

#[tokio::test]
async fn kubectl_never_waits_for_another_members_object() {
    let pair = Pair::new().await;
    pair.deploy_web().await;
    let front = Front::ready(pair.fleet(&["deploy", "rs", "pods"]).gateway()).await;
    let listener = Listener::start(&front).await;
    let (kubectl, namespace) = (listener.kubectl(""), &pair.namespace);
    let in_us = format!("deploy -n {namespace} -l app=web,fleetwatch.dev/cluster=us");
    for command in ["wait --for=condition=Available", "wait --for=delete", "rollout status"] {
        assert_fails(&kubectl, &format!("{command} {in_us}"), "fleet-qualified").await;
    }
    let wait = format!("wait -n {namespace} --timeout=1s");
    kubectl.run(format!("{wait} --for=condition=Available deploy/web@eu").split(' ')).await;
    kubectl.run(format!("rollout status -n {namespace} deploy/web@eu").split(' ')).await;
    assert_fails(&kubectl, &format!("{wait} --for=condition=Available deploy/web@us"), "timed out")
        .await;
    assert_fails(&kubectl, &format!("{wait} --for=delete deploy/web@eu"), "timed out").await;
    let elsewhere = format!("wait -n {namespace}@eu --for=delete deploy/web");
    assert_fails(&kubectl, &elsewhere, "fleet-partitioned").await;

    // Names that one member holds work as they always did, and `get` shows every copy.
    let unique = format!("{wait} --for=jsonpath={{.metadata.labels.app}}=web pods -l app=web");
    assert_eq!(kubectl.run(unique.split(' ')).await.lines().count(), 2);
    let copies = format!("get deploy -n {namespace} --field-selector metadata.name=web -oname");
    assert_eq!(kubectl.run(copies.split(' ')).await.lines().count(), 2);

    let history = format!("rollout history -n {namespace} deploy/web@eu");
    for view in ["", "/qualified"] {
        assert_fails(&listener.kubectl(view), &history, "fleet-partitioned").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_by_name_ends_when_a_second_member_gets_the_name() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    us.put("a", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let (wait, by_name) = (
        front.with("kubectl-command", "kubectl wait"),
        format!("{MAPS}?fieldSelector=metadata.name%3Da"),
    );
    let mut watch = wait.follow(&by_name).await;
    us.put("a", "2").await;
    watch.expect(&["MODIFIED a"]).await;
    eu.put("a", "1").await;
    watch.expect_expiry().await;
    wait.get(&by_name).await.assert_refused(409, "2 members: eu, us");
    assert_eq!(wait.code(&format!("{by_name}&watch=1")).await, 409);
}

#[tokio::test]
async fn a_name_with_an_at_sign_is_an_objects_own_if_one_has_it() {
    let pair = Pair::new().await;
    let role = |name: &str| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "Role",
            "metadata": {"name": name, "namespace": pair.namespace.name()},
        })
    };
    pair.eu.create(role("ops")).await;
    pair.eu.create(role("dev")).await;
    pair.us.create(role("ops@eu")).await;
    let front = Front::ready(pair.fleet(&["roles"]).gateway()).await;
    let roles = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles", pair.namespace);
    for (name, member) in [("ops@eu", "us"), ("dev@eu", "eu"), ("ops@eu@us", "us")] {
        let metadata = front.get(&format!("{roles}/{name}")).await.json["metadata"].take();
        assert_eq!(metadata["name"], name);
        assert_eq!(metadata["labels"]["fleetwatch.dev/cluster"], member);
    }
    assert_eq!(front.code(&format!("/clusters/us{roles}/ops@eu")).await, 200);
    front.get(&format!("/clusters/eu{roles}/dev@eu")).await.assert_refused(400, "leave the @");
}

#[tokio::test(start_paused = true)]
async fn a_member_in_a_namespace_selects_that_member() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    eu.put("a", "1").await;
    us.put("b", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let maps = "/api/v1/namespaces/default@eu/configmaps";
    assert_eq!(front.get(maps).await.names(), ["a"]);
    assert_eq!(front.get(&format!("/qualified{maps}")).await.names(), ["a@eu"]);
    assert_eq!(front.code(&format!("{maps}/b")).await, 404);
    let by_field = "/api/v1/configmaps?fieldSelector=metadata.namespace";
    assert_eq!(front.get(&format!("{by_field}%3Ddefault@us")).await.names(), ["b"]);
    assert_eq!(front.get(&format!("{by_field}!%3Ddefault@us")).await.names(), ["a"]);
    front.get(&format!("/clusters/eu{maps}")).await.assert_refused(400, "leave the @CLUSTER out");
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_a_typo_has_emptied_says_so() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu-1"]);
    eu.put("a", "1").await;
    let front = Front::ready(fleet.gateway()).await;
    let label = format!("{MAPS}?labelSelector=fleetwatch.dev/cluster");
    for (path, words) in [
        (format!("{label}%3Deu1"), r#"no member \"eu1\""#),
        (format!("/qualified{label}+in+(eu-1,eu2)"), r#"no member \"eu2\""#),
        (format!("/clusters/eu-1{label}%3Deu-1"), "only in the views of the fleet"),
        ("/api/v1/namespaces/default@eu1/configmaps".into(), r#"no member \"eu1\""#),
        (format!("{label}!%3Deu1"), r#"no member \"eu1\""#),
        (format!("{label}+notin+(eu-1,eu2)"), r#"no member \"eu2\""#),
        (format!("/qualified{MAPS}?fieldSelector=metadata.name%3Da"), "are NAME@CLUSTER"),
        (format!("/clusters/eu-1{MAPS}?fieldSelector=metadata.namespace%3Dx@eu-1"), "no @CLUSTER"),
        (format!("{MAPS}/a@eu1"), r#"no member \"eu1\""#),
        (format!("/qualified{MAPS}/a@eu1"), r#"no member \"eu1\""#),
        (format!("/clusters/eu-1{MAPS}/a@us-1"), "no @CLUSTER in this view"),
        ("/qualified/api/v1/namespaces/default@eu-1/configmaps/a@us-1".into(), "different ones"),
    ] {
        front.get(&path).await.assert_warns(words);
    }
    assert!(front.get(&format!("{label}%3Deu-1")).await.warnings().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_search_for_an_objects_events_says_where_they_are_not_cached() {
    let (fleet, _) = Fleet::of_fakes(["eu", "us"]);
    fleet.watches.declare((), ["events".parse().unwrap()], ClusterSelector::names(["us"])).unwrap();
    let front = Front::ready(fleet.gateway()).await;
    let events = "/api/v1/events?fieldSelector=involvedObject.name%3Dweb";
    front.get(events).await.assert_warns("does not cache events in 1 of 2 members");
    front.get(&format!("{events}@us1")).await.assert_warns(r#"no member \"us1\""#);
    assert!(front.get(&format!("{events}@us")).await.warnings().is_empty());
}

#[tokio::test]
async fn describe_says_why_it_shows_no_events() {
    let pair = Pair::new().await;
    pair.eu.apply(pair.namespace.pod("web", json!({}))).await;
    let front = Front::ready(pair.fleet(&["pods"]).gateway()).await;
    let listener = Listener::start(&front).await;
    for (view, name) in [("", "web"), ("", "web@eu"), ("/clusters/eu", "web")] {
        let output =
            listener.kubectl(view).output(["describe", "pod", name, "-n", &pair.namespace]).await;
        assert!(
            output.status.success() && output.stderr.contains("does not cache events"),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn an_ambiguous_resource_means_at_the_gateway_what_it_means_at_the_member() {
    let (pair, label) = (Pair::new().await, testkit::unique("test"));
    let mut definitions = Vec::new();
    // A server orders the groups of CRDs by name, whoever's they are.
    for group in ["a.example.com", "b.k8s.io"] {
        let mut definition = Crd::widgets(&format!("{label}.{group}"));
        definition["spec"]["names"]["shortNames"] = json!([label]);
        definition["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved"});
        let crd = pair.eu.install_crd(definition).await;
        pair.eu.apply(crd.object(&pair.namespace, "w", json!({}))).await;
        definitions.push(crd);
    }
    let names: Vec<_> = definitions.iter().map(Crd::name).collect();
    let front = Front::ready(pair.fleet(&names).gateway()).await;
    let listener = Listener::start(&front).await;
    let get = ["get", &label, "-n", &pair.namespace, "-oname"];
    let expected = pair.eu.kubectl().run(get).await;
    assert!(expected.contains("a.example.com"), "{expected}");
    for view in ["", "/clusters/eu"] {
        assert_eq!(listener.kubectl(view).run(get).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_called_absent_while_a_source_of_members_cannot_be_read() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.put("a", "1").await;
    let source = fleet.registry.source("the hub");
    source.set_problems(vec![fleetwatch::Error::new(
        fleetwatch::Reason::Forbidden,
        "it may not list",
    )]);
    source.mark_loaded();
    let front = Front::ready(fleet.gateway()).await;
    let list = front.get(MAPS).await;
    assert_eq!(list.names(), ["a"]);
    list.assert_warns("it may not list");
    for path in [
        format!("/qualified{MAPS}"),
        format!("{MAPS}/b"),
        format!("/qualified{MAPS}/b@us"),
        format!("/clusters/us{MAPS}"),
        "/api/v1/secrets".into(),
    ] {
        front.get(&path).await.assert_refused(503, "not all known");
    }
    for path in [format!("/qualified{MAPS}/b@eu"), format!("/clusters/eu{MAPS}/b")] {
        assert_eq!(front.code(&path).await, 404, "{path}");
    }

    // The store hears of the new member a moment after the registry has lost its error.
    fleet.registry.insert(super::fleets::Fake::default().0.member("us"));
    source.set_problems(vec![]);
    assert_eq!(front.code(&format!("{MAPS}/b")).await, 503);
    idle().await;
    front.until(&format!("{MAPS}/b"), |answer| answer.code == 404).await;
}

#[tokio::test(start_paused = true)]
async fn a_stale_warning_says_how_old_the_data_is() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    eu.0.set_reachable(false);
    let list = front.until(MAPS, |list| !list.warnings().is_empty()).await;
    let since = fleet.watches.all().report().caches()[0].since();
    let since = k8s_openapi::jiff::Timestamp::try_from(since).unwrap();
    list.assert_warns(&format!("s old, from {since:.0}: eu: configmaps: Stale"));
}
