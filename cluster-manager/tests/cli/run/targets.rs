//! WatchTargets, and the policy on them.

use serde_json::{Value, json};
use testkit::{Crd, PAGED, Port, Rule, STREAMING, eventually, eventually_eq, local};

use super::fixture::{Hub, member, target};

async fn resources(hub: &Hub, name: &str) -> Vec<String> {
    let status = hub.status(&member(name)).await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let all = status["resources"].as_array().into_iter().flatten();
    all.map(|one| text(&one["resource"]) + " " + &text(&one["state"])).collect()
}

#[tokio::test]
async fn targets_combine_conflict_and_follow_discovery_within_the_policy() {
    let (hub, remote) = (Hub::start().await, local(STREAMING).await);
    let (seat, user, group) = (hub.seat().await, remote.user().await, Crd::unique_group());
    let _grant = user.grant(Rule::read("*", "*")).await;
    let (a, b) = (remote.namespace().await, remote.namespace().await);
    remote.apply(a.config_map("in-a", "on")).await;
    remote.apply(b.config_map("in-b", "on")).await;
    remote.apply(a.pod("web", json!({"app": "web"}))).await;
    remote.apply(a.pod("db", json!({"app": "db"}))).await;
    let requests = |resource| remote.requests().user(user.name()).resource(resource);
    let running = seat.program().args(["--allow-group", "core", "--allow-group", &group]).spawn();
    hub.join("eu-1", user.kubeconfig()).await;
    let only = |rule: Value| json!({"resources": [rule]});

    let pods =
        |selector| json!({"resource": "pods", "namespaces": [a.name()], "labelSelector": selector});
    hub.watch("a-web", only(pods("app=web"))).await;
    hub.kubectl()
        .run(["wait", "watchtarget/a-web", "--for=condition=Synced", "--timeout=2m"])
        .await;
    seat.serves("pods", &["eu-1/web"]).await;
    let pod_requests = requests("pods").count();

    // Namespaces are united, and the widest projection wins.
    let names = json!({"resource": "configmaps", "namespaces": [a.name()], "metadataOnly": true});
    hub.watch("names", only(names)).await;
    hub.synced(&target("names")).await;
    let values = || async {
        seat.gateway().output(["get", "cm", "-A", "-ojsonpath={.items[*].data.value}"]).await.stdout
    };
    seat.serves("configmaps", &["eu-1/in-a"]).await;
    assert_eq!(values().await, "");
    hub.watch_settings(&b).await;
    eventually_eq("whole objects in both namespaces", "on on", values).await;
    eventually_eq("one watch in each", 2, || async { requests("configmaps").open() }).await;
    hub.delete(&target("settings")).await;
    hub.delete(&target("names")).await;
    eventually_eq("the watches to end", 0, || async { requests("configmaps").open() }).await;

    hub.watch("b-db", only(pods("app=db"))).await;
    assert!(hub.reaches(&target("b-db"), "Accepted", "Conflict").await.contains("a-web"));
    hub.reaches(&target("b-db"), "Synced", "NotAccepted").await;
    hub.reaches(&target("a-web"), "Accepted", "Accepted").await;

    for (rule, reason, advice) in [
        (json!({"resource": "secrets"}), "NotAllowed", "--allow-secrets"),
        (json!({"group": "apps", "resource": "*"}), "NotAllowed", "--allow-group apps"),
        (pods("app in"), "InvalidInput", "spec.resources[0]: invalid label selector"),
    ] {
        hub.watch("odd", only(rule)).await;
        let message = hub.reaches(&target("odd"), "Accepted", reason).await;
        assert!(message.contains(advice), "{message}");
    }
    for (rule, reason, advice) in [
        (json!({"resource": "servces"}), "NotServed", "did you mean services?"),
        (json!({"resource": "services", "fieldSelector": "size=1"}), "Rejected", "size"),
        (json!({"group": group, "resource": "*"}), "NotServed", "matches no resource"),
    ] {
        hub.watch("odd", only(rule)).await;
        let message = hub.reaches(&target("odd"), "Synced", reason).await;
        assert!(message.contains(advice), "{message}");
    }

    // The wildcard picks up a definition, also for a member that cannot say what it serves.
    let crd = remote.install_crd(Crd::widgets(&group)).await;
    remote.apply(crd.object(&a, "knob", json!({}))).await;
    hub.synced(&target("odd")).await;
    seat.serves(crd.name(), &["eu-1/knob"]).await;
    let closed = Port::reserve().unwrap();
    hub.join("down", &user.kubeconfig().via(closed.address())).await;
    let unknown = ["pods Unavailable".to_owned(), format!("{} Unavailable", crd.name())];
    eventually_eq("the same resources", unknown, || resources(&hub, "down")).await;
    let strict = ["--context=fleet-qualified", "get", crd.name(), "-A"];
    assert!(seat.gateway().output(strict).await.stderr.contains("ServiceUnavailable"));
    hub.delete(&member("down")).await;
    crd.remove().await;
    eventually_eq("the resource to go", ["pods Synced"], || resources(&hub, "eu-1")).await;
    assert_eq!(requests("pods").count(), pod_requests, "an unrelated cache was restarted");

    hub.delete(&target("a-web")).await;
    hub.synced(&target("b-db")).await;
    seat.serves("pods", &["eu-1/db"]).await;
    assert_eq!(requests("secrets").count(), 0);
    running.terminate().await.exited(0);

    // Secrets have to be allowed, and named as well.
    let (other, _running) = (local(PAGED).await, seat.program().args(["--allow-secrets"]).spawn());
    let vault = other.namespace().await;
    let metadata = json!({"namespace": vault.name(), "name": "key"});
    other.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
    hub.delete(&member("eu-1")).await;
    hub.join("us-1", other.kubeconfig()).await;
    hub.watch("odd", only(json!({"resource": "*", "namespaces": [vault.name()]}))).await;
    let has_services = |all: &Vec<String>| all.contains(&"services Synced".to_owned());
    let all = eventually("the core group", || resources(&hub, "us-1"), has_services).await;
    for left_out in ["secrets", "events", "nodes", "bindings"] {
        assert!(!all.iter().any(|one| one.starts_with(left_out)), "{all:?}");
    }
    hub.watch("keys", only(json!({"resource": "secrets", "namespaces": [vault.name()]}))).await;
    seat.serves("secrets", &["us-1/key"]).await;
}
