//! `join` and `leave` beside other writers.

use serde_json::json;
use testkit::{Cluster, ControlPlane, eventually, tools};
use tokio::task::spawn_blocking;

use super::{fixture::Setting, webhook::Webhook};

#[tokio::test]
async fn every_write_of_join_and_leave_survives_a_conflict() {
    let cluster = ControlPlane::start().await;
    let setting = Setting::between(cluster.clone(), cluster.clone(), "contended").await;
    let webhook = Webhook::install(&cluster).await;

    setting.join(&[]).await;
    setting.join(&["--member-namespace=default", "--label=region=eu"]).await;
    setting.stored().await.1.has_rights(&["list pods -n default"], &["list pods -A"]).await;
    setting.leave(&cluster).output().await.exited(0);
    assert_eq!(setting.entry().await, None);
    assert_eq!(setting.made_in(&cluster).await, [""; 0]);

    let kinds = "ServiceAccount Secret ClusterRole ClusterRoleBinding RoleBinding MemberCluster";
    let made_and_deleted = kinds.split(' ').flat_map(|kind| [("CREATE", kind), ("DELETE", kind)]);
    let others = [("CREATE", "Namespace"), ("CREATE", "TokenRequest"), ("UPDATE", "Secret")];
    for (operation, kind) in made_and_deleted.chain(others) {
        assert!(webhook.has_refused(operation, kind), "no conflict for {operation} {kind}");
    }
}

#[tokio::test]
#[ignore = "the envtest bundle has no kube-controller-manager, so `cargo xtask e2e` runs this"]
async fn join_shares_its_secret_with_a_token_controller_that_it_did_not_expect() {
    let program = spawn_blocking(tools::controller_manager).await.unwrap().unwrap();
    let cluster = ControlPlane::start().await;
    let _controllers = cluster.start_controllers(&program).await.unwrap();
    remove_default_account(&cluster).await;

    // It is a race, which one try might win.
    let setting = Setting::between(cluster.clone(), cluster.clone(), "raced").await;
    for _ in 0..4 {
        setting.join(&[]).await;
        setting.stored().await.1.has_rights(&["list pods -A"], &[]).await;
        setting.leave(&cluster).output().await.exited(0);
        assert_eq!(setting.made_in(&cluster).await, [""; 0]);
    }
}

/// Deletes `kube-system/default`, and keeps its controller from making it again.
async fn remove_default_account(cluster: &Cluster) {
    let object = |kind, spec| {
        let (version, metadata) =
            ("admissionregistration.k8s.io/v1", json!({"name": "no-default"}));
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let rule = json!({"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["serviceaccounts"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name != 'default'"}],
    });
    cluster.apply(object("ValidatingAdmissionPolicy", policy)).await;
    let binding = json!({"policyName": "no-default", "validationActions": ["Deny"]});
    cluster.apply(object("ValidatingAdmissionPolicyBinding", binding)).await;

    let kubectl = cluster.kubectl();
    let create = ["create", "serviceaccount", "default", "-n=kube-system", "--dry-run=server"];
    let answer = || async { kubectl.output(create).await.stderr };
    eventually("the policy to be in force", answer, |error| error.contains("no-default")).await;
    kubectl.run(["delete", "serviceaccount", "default", "-n=kube-system"]).await;
}
