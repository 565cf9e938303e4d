//! The plain manifests on a real hub, with the binary in place of their pods.
//!
//! The chart needs helm, so `cargo xtask e2e` does the like for it.

use std::path::Path;

use serde_json::json;
use testkit::{
    Cluster, ControlPlane, Kubeconfig, Kubectl, PAGED, Scratch, StandIn, User, eventually,
    eventually_eq,
};

use crate::program::{BINARY, Program};

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kustomize");
const NAMESPACE: &str = "fleetwatch-system";

async fn install(hub: &Cluster) {
    let kubectl = hub.kubectl();
    kubectl.run(["apply", "--kustomize", MANIFESTS, "--warnings-as-errors"]).await;
    // The namespace enforces the restricted Pod Security Standard, which applies to pods alone.
    let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/cluster-manager");
    let spec = hub.get(&path).await["spec"]["template"]["spec"].take();
    let metadata = json!({"name": "admitted", "namespace": NAMESPACE});
    hub.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
}

async fn certificate(hub: &Cluster, key: &str) -> String {
    let template = format!("--template={{{{index .data {key:?} | base64decode}}}}");
    hub.kubectl().run(["get", "secret/cluster-manager-tls", "-n", NAMESPACE, &template]).await
}

/// A user with these bindings, each as the arguments of `kubectl create` that name the role.
async fn user(hub: &Cluster, bindings: &[&str]) -> User {
    let user = hub.user().await;
    for binding in bindings {
        let name = testkit::unique("reader");
        let args = ["create"].into_iter().chain(binding.split(' '));
        hub.kubectl().run(args.chain([name.as_str(), "--user", user.name()])).await;
    }
    user
}

#[tokio::test]
async fn an_operator_installs_joins_watches_and_reads() {
    let (hub, member) = tokio::join!(ControlPlane::start(), testkit::shared(PAGED));
    install(&hub).await;
    let start = || StandIn::start(&hub, NAMESPACE, "cluster-manager", Path::new(BINARY));
    let (mut first, mut second) = tokio::join!(start(), start());
    tokio::join!(first.ready(), second.ready());

    let shop = member.namespace().await;
    member.apply(shop.config_map("settings", "on")).await;
    let manager = |command| {
        Program::new([command, "eu-1"])
            .env("KUBECONFIG", hub.kubeconfig_path())
            .flag("--member-kubeconfig", member.kubeconfig_path())
    };
    let joined = manager("join").flag("--member-namespace", shop.name()).output().await.exited(0);
    assert_eq!(joined.stdout, "eu-1 is joined and Ready\n");
    hub.apply(json!({
        "apiVersion": "fleetwatch.dev/v1alpha1", "kind": "WatchTarget", "metadata": {"name": "shop"},
        "spec": {"resources": [{"resource": "configmaps"}, {"group": "apps", "resource": "*"}]},
    }))
    .await;
    let kubectl = hub.kubectl();
    kubectl.run(["wait", "watchtarget/shop", "--for=condition=Synced", "--timeout=100s"]).await;
    let identity =
        kubectl.run(["get", "membercluster/eu-1", "-ojsonpath={.status.clusterID}"]).await;
    assert_eq!(member.get("/api/v1/namespaces/kube-system").await["metadata"]["uid"], identity);
    let events = || kubectl.run(["events", "--for=membercluster/eu-1"]);
    eventually("an Event", events, |events| events.contains("Ready")).await;

    // Both replicas show a certificate for the Service's name, from the one authority.
    let (files, ca) = (Scratch::new().unwrap(), certificate(&hub, "ca.crt").await);
    let open = |kubeconfig: &Kubeconfig| {
        Kubectl::new(files.write(&testkit::unique("kubeconfig"), kubeconfig.text()).unwrap())
    };
    let gateway = |replica: &StandIn, user: &User| {
        let kubeconfig = user.kubeconfig().via(replica.address("gateway")).with_ca(&ca);
        let name = format!("cluster-manager.{NAMESPACE}.svc");
        open(&kubeconfig.with_cluster_field("tls-server-name", name))
    };
    let read = async |gateway: &Kubectl, scope: &str| {
        let format = "-ojsonpath={.items[?(@.metadata.name=='settings')].data.value}";
        let output = gateway.output(["get", "configmaps,deployments", scope, format]).await;
        if output.status.success() { output.stdout } else { output.stderr }
    };
    let reader = user(&hub, &["clusterrolebinding --clusterrole=fleetwatch-reader"]).await;
    for replica in [&first, &second] {
        let gateway = gateway(replica, &reader);
        eventually_eq("the fleet's settings", "on", || read(&gateway, "-A")).await;
    }

    let _twin = hub.namespace_named(&shop).await;
    let in_shop = format!("--namespace={shop}");
    let bindings = [
        "clusterrolebinding --clusterrole=fleetwatch-all-members",
        &format!("rolebinding --clusterrole=fleetwatch-reader {in_shop}"),
    ];
    let (tenant, stranger) = (user(&hub, &bindings).await, user(&hub, &[]).await);
    let as_tenant = gateway(&first, &tenant);
    eventually_eq("a tenant's settings", "on", || read(&as_tenant, &in_shop)).await;
    for (gateway, scope) in [(as_tenant, "-A"), (gateway(&first, &stranger), &in_shop)] {
        let refusal = read(&gateway, scope).await;
        assert!(refusal.contains("Forbidden"), "{refusal}");
    }

    open(reader.kubeconfig()).has_rights(&[], &["list configmaps", "list memberclusters"]).await;
    let denied = [
        "list secrets -A",
        "list secrets -n kube-system",
        "create secrets -n fleetwatch-system",
        "update secrets/member-eu-1 -n fleetwatch-system",
        "update memberclusters",
        "list pods -A",
    ];
    open(first.kubeconfig()).has_rights(&["watch secrets -n fleetwatch-system"], &denied).await;

    let before = certificate(&hub, "tls.crt").await;
    install(&hub).await;
    assert_eq!(certificate(&hub, "tls.crt").await, before);
    let refused = hub.requests().user("system:serviceaccount:fleetwatch-system:cluster-manager");
    let refused: Vec<_> = refused.all().into_iter().filter(|r| r.status == Some(403)).collect();
    assert!(refused.is_empty(), "the manifests lack a right: {refused:?}");
    manager("leave").output().await.exited(0);
}
