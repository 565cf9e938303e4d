//! Wildcards among the resources of `serve` and `watch`.

use serde_json::json;
use testkit::eventually;

use crate::{members::Members, server::Server};

#[tokio::test]
async fn serve_starts_a_kind_that_is_installed_later_and_leaves_out_secrets() {
    let members = Members::new().await;
    let _server = Server::ready(members.serve("cm,*")).await;
    let (kubectl, ns) = (members.kubectl(), members.namespace.name());
    let cached = kubectl.run(["api-resources", "-oname"]).await;
    let has = |name| cached.lines().any(|line| line == name);
    assert!(
        has("deployments.apps") && !has("secrets") && !has("events") && !has("nodes"),
        "{cached}"
    );
    let names =
        kubectl.run(["get", "cm", "-A", "--field-selector=metadata.name=settings", "-oname"]).await;
    assert_eq!(names.lines().count(), 2, "{names}");

    let crd = members.eu.crd().await;
    members.eu.apply(crd.object(ns, "late", json!({}))).await;
    let list = async || kubectl.output(["get", crd.name(), "-A"]).await.stdout;
    eventually("the new kind", list, |table| table.contains("late")).await;
}

#[tokio::test]
async fn watch_waits_for_all_that_a_wildcard_matches() {
    let members = Members::new().await;
    let watch = |pattern| members.program(&["watch", pattern, "--until-synced"]).output();
    let outcome = watch("*.core").await.exited(0);
    assert_eq!(outcome.stdout.lines().filter(|line| line.contains("settings")).count(), 2);
    watch("*.exmaple.com").await.exited(1).said("matches no resource");
    watch("pod*").await.exited(2).said("a whole name or group");

    let (relay, unreachable) = members.us.relay();
    relay.refuse();
    members.join("us-east", &unreachable);
    watch("configmaps.*").await.exited(3).said("us-east");
}
