//! The contexts of the kubeconfig that `serve` writes. `run` has the tests of `kubeconfig`.

use testkit::eventually_eq;

use crate::{members::Members, server::Server};

#[tokio::test]
async fn each_member_has_a_context_until_it_leaves_unless_that_is_in_use() {
    let members = Members::new().await;
    let _server = Server::ready(members.serve("cm")).await;
    let (kubectl, ns) = (members.kubectl(), members.namespace.name());
    let value =
        ["--context=fleet/us-east", "get", "cm", "settings", "-n", ns, "-ojsonpath={.data.value}"];
    assert_eq!(kubectl.run(value).await, "us-east");

    let contexts = async || {
        let names = kubectl.run(["config", "get-contexts", "-oname"]).await;
        Vec::from_iter(names.lines().filter_map(|name| name.strip_prefix("fleet/"))).join(" ")
    };
    members.join("new", members.eu.kubeconfig());
    eventually_eq("the contexts", "eu new us-east", contexts).await;
    kubectl.run(["config", "use-context", "fleet/eu"]).await;
    kubectl.run(["config", "set-context", "fleet/new", "--namespace=shop"]).await;
    for name in ["eu", "new", "us-east"] {
        members.leave(name);
    }
    eventually_eq("the contexts", "eu new", contexts).await;
    assert!(!kubectl.run(["config", "get-clusters"]).await.contains("us-east"));
}
