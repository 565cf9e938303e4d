//! `/status`.

use serde_json::{Value, json};
use testkit::{Port, Rule, eventually};

use crate::{members::Members, server::Server};

async fn status(server: &Server) -> Value {
    serde_json::from_str(&server.admin("/status").await.1).unwrap()
}

#[tokio::test]
async fn the_status_tells_each_members_state_and_nothing_secret() {
    let (members, closed) = (Members::new().await, Port::reserve().unwrap());
    members.eu.apply(members.namespace.config_map("confidential", "confidential")).await;
    members.join("dead", &members.us.kubeconfig().via(closed.address()).with_token("confidential"));
    members.directory.write("broken.yaml", "contexts: [").unwrap();
    let serve = members.serve("cm").flag("--field-selector", "metadata.name=confidential");
    let server = Server::ready(serve).await;
    let is_known = |status: &Value| status["members"][0]["reason"] == "Unreachable";
    let status = eventually("the dead member's health", || status(&server), is_known).await;

    assert_eq!(status["ready"], true);
    assert!(status["problems"][0]["message"].as_str().unwrap().contains("broken.yaml"), "{status}");
    let (dead, eu) = (&status["members"][0], &status["members"][1]);
    assert!(eu["name"] == "eu" && eu["ready"] == true && eu["clusterID"].is_string(), "{eu}");
    assert_eq!(eu["kubernetesVersion"], members.eu.get("/version").await["gitVersion"]);
    let brief = |member: &Value| {
        json!(["resource", "state", "reason", "objects"].map(|key| &member["resources"][0][key]))
    };
    assert_eq!(brief(eu), json!(["configmaps", "Synced", null, 1]));
    assert_eq!(brief(dead), json!(["configmaps", "Unavailable", "Unreachable", 0]));
    for path in ["/", "/status", "/metrics"] {
        assert!(!server.admin(path).await.1.contains("confidential"), "{path}");
    }
}

#[tokio::test]
async fn one_forbidden_namespace_shows_in_its_resource() {
    let members = Members::new().await;
    let (user, ns) = (members.eu.user().await, members.namespace.name());
    let _grant = user.grant(Rule::read("", "pods").within(ns)).await;
    members.eu.apply(members.namespace.pod("web", json!({}))).await;
    members.join("eu", user.kubeconfig());
    let server = Server::ready(members.serve("pods").flag("-n", "default")).await;
    let resources = status(&server).await["members"][0]["resources"].take();
    let [pods] = &resources.as_array().unwrap()[..] else { panic!("{resources}") };
    assert!(pods["reason"] == "Forbidden" && pods["objects"] == 1, "{pods}");
    assert_eq!(pods["namespaces"], json!(["default", ns]));
}
