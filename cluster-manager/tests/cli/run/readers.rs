//! `cluster-manager kubeconfig`, and a team that reads with what it writes.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use testkit::{Kubectl, Rule, eventually};

use super::fixture::{Hub, NAMESPACE, member};
use crate::{members::Members, program::Program, server::Server};

const ACCESS: &str = "access.fleetwatch.dev";

#[tokio::test]
async fn a_team_gets_a_kubeconfig_in_which_its_first_command_works() {
    let (hub, members) = tokio::join!(Hub::start(), Members::new());
    let (seat, ns) = (hub.seat().await, members.namespace.name());
    for (name, cluster) in [("eu", &members.eu), ("us", &members.us)] {
        hub.join(name, cluster.kubeconfig()).await;
    }
    hub.kubectl().run(["label", "membercluster/eu", "region=europe"]).await;
    hub.watch_settings(ns).await;
    let metadata = json!({"name": "cluster-manager-tls", "namespace": NAMESPACE});
    hub.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
    let _tls =
        seat.user.grant(Rule::new(&["get", "update"], "", "secrets").within(NAMESPACE)).await;
    let server = Server::ready(
        seat.program().args(["--tls-secret=cluster-manager-tls", "--pass-through=logs"]),
    )
    .await;
    hub.synced(&member("eu")).await;

    let user = hub.user().await;
    let _known =
        user.grant(Rule::new(&["get"], ACCESS, "memberclusters").named("region=europe")).await;
    let _read =
        user.grant(Rule::read(ACCESS, "configmaps").named(&format!("{ns}@region=europe"))).await;
    let (file, url) = (seat.files.path().join("team"), format!("https://{}", server.gateway));
    let write = |hub_kubeconfig: &std::path::Path| {
        Program::new(["kubeconfig", "--server", &url, "-n", ns])
            .flag("--hub-kubeconfig", hub_kubeconfig)
    };
    let account = user.name().replace("system:serviceaccount:default:", "default/");
    let for_account = || write(hub.kubeconfig_path()).flag("--service-account", &account);
    for_account().flag("--output", &file).output().await.exited(0).said("the token expires at");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let kubectl = Kubectl::new(&file);
    let contexts = kubectl.run(["config", "get-contexts", "-oname"]).await;
    assert_eq!(contexts, "fleet\nfleet-partitioned\nfleet-qualified\nfleet/eu\n");
    let get = ["get", "cm", "settings", "-ojsonpath={.data.value}"];
    let first = kubectl.output(get).await;
    assert!(first.stdout == "eu" && first.stderr.contains("your rights"), "{first:?}");
    assert_eq!(kubectl.run(get.into_iter().chain(["--context=fleet/eu"])).await, "eu");
    let all = async || seat.gateway().run(["config", "get-contexts", "-oname"]).await;
    eventually("the owner's contexts", all, |names| names.ends_with("fleet/eu\nfleet/us\n")).await;

    // The user cannot read the CA in the hub, and signs in with their own token.
    let own = seat.files.write("own", user.kubeconfig().text()).unwrap();
    write(&own).output().await.exited(1).said("--certificate-authority");
    let template = r#"--template={{index .data "ca.crt" | base64decode}}"#;
    let ca =
        hub.kubectl().run(["get", "secret/cluster-manager-tls", "-n", NAMESPACE, template]).await;
    let with_ca = write(&own).flag("--certificate-authority", seat.files.write("ca", ca).unwrap());
    let printed = with_ca.output().await.exited(0).said("your own login").stdout;
    assert_eq!(Kubectl::new(seat.files.write("printed", printed).unwrap()).run(get).await, "eu");

    for_account().flag("--output", &own).output().await.exited(1).said("left as it is");
    drop(server);
    for_account().output().await.exited(0).said("did not list its members");
}
