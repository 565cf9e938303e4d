//! `run --sharded`, as several processes on one host.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testkit::{PAGED, Port, Rule, eventually, eventually_eq, local};

use super::fixture::{Hub, NAMESPACE, Seat, member, target};
use crate::{program::Program, server::Server};

const MEMBERS: [&str; 6] = ["m0", "m1", "m2", "m3", "m4", "m5"];
const LISTED: [&str; 6] = ["m0/mode", "m1/mode", "m2/mode", "m3/mode", "m4/mode", "m5/mode"];
const SECRET: &str = "cluster-manager-peers";

/// A seat with the further rights that the manual lists.
async fn seat(hub: &Hub) -> Seat {
    let mut seat = hub.seat().await;
    for rule in [
        Rule::new(&["list", "watch", "delete"], "coordination.k8s.io", "leases"),
        Rule::new(&["get", "update"], "", "secrets").named(SECRET),
    ] {
        seat.rights.push(seat.user.grant(rule.within(NAMESPACE)).await);
    }
    seat
}

fn sharded(seat: &Seat, name: &str, port: &Port) -> Program {
    let program = seat.program().args(["--sharded", "--copies=1", "--replica-name", name]);
    let program = program.flag("--state-dir", seat.files.path().join("state"));
    program.flag("--advertise-address", port.address().to_string())
}

/// Each member's owner by its status, once that is the one holder that `/status` shows.
async fn owners(hub: &Hub, server: &Server) -> Vec<String> {
    let both = || async {
        let page: Value = serde_json::from_str(&server.admin("/status").await.1).unwrap();
        let mut owners = Vec::new();
        for (at, name) in MEMBERS.into_iter().enumerate() {
            let (shown, owner) =
                (&page["members"][at], hub.status(&member(name)).await["owner"].take());
            let agrees = shown["owner"] == owner && shown["holders"] == json!([owner]);
            owners.push(
                owner
                    .as_str()
                    .filter(|_| agrees && shown["resources"][0]["state"] == "Synced")
                    .map(str::to_owned),
            );
        }
        owners
    };
    let owners =
        eventually("an owner for each member", both, |all| all.iter().all(Option::is_some)).await;
    owners.into_iter().flatten().collect()
}

#[tokio::test]
async fn replicas_divide_the_members_and_each_serves_and_reports_them_all() {
    let (hub, remote) = (Hub::start().await, local(PAGED).await);
    let ((one, two), shop) = (tokio::join!(seat(&hub), seat(&hub)), remote.namespace().await);
    remote.apply(shop.config_map("mode", "1")).await;
    for name in MEMBERS {
        hub.join(name, remote.kubeconfig()).await;
    }
    hub.watch_settings(&shop).await;
    let own_port = Port::reserve().unwrap();
    sharded(&one, "one", &one.port)
        .output()
        .await
        .exited(1)
        .said("create secret generic cluster-manager-peers");
    hub.kubectl().run(["create", "secret", "generic", SECRET, "-n", NAMESPACE]).await;

    // One has its peers on the gateway's port, and the other on a port of its own.
    let (first, second) = tokio::join!(
        Server::ready(sharded(&one, "one", &one.port)),
        Server::ready(sharded(&two, "two", &own_port))
    );
    let spread = async || BTreeSet::from_iter(owners(&hub, &first).await).len();
    eventually_eq("both to own members", 2, spread).await;
    let shares = async || {
        let status = hub.status(&target("settings")).await;
        let replicas = status["replicas"].as_array().into_iter().flatten();
        let synced = Vec::from_iter(replicas.map(|own| own["syncedClusters"].as_u64().unwrap()));
        (status["syncedClusters"].clone(), synced.len(), synced.iter().sum::<u64>())
    };
    eventually_eq("the target's status", (json!(6), 2, 6), shares).await;
    for seat in [&one, &two] {
        seat.serves("configmaps", &LISTED).await;
    }
    assert_eq!(first.metric("fleetwatch_peers").await, Some(1));

    // Neither the readers' token nor the peers' name in the handshake opens the peer routes.
    let feed = ["create", "--raw", "/peers/v1/feed", "-f", "/dev/null"];
    let as_peer = ["--tls-server-name=peers.fleetwatch.internal", "--insecure-skip-tls-verify"];
    let elsewhere = format!("--server=https://{}", own_port.address());
    for flags in [&[][..], &as_peer, &[&*elsewhere]] {
        for request in
            [&feed[..], &["get", "--raw", "/status"], &["get", "--raw", "/peers/v1/status"]]
        {
            let output = one.gateway().output([flags, request].concat()).await;
            assert!(!output.status.success() && output.stdout.is_empty(), "{flags:?} {request:?}");
        }
    }

    // A stop hands the members over, and a restart under the same name finds what it has saved.
    second.running.terminate().await.exited(0).said("handing over the members");
    let listed =
        one.gateway().run(["get", "cm", "-n", &shop, "--context=fleet-qualified", "-oname"]).await;
    assert_eq!(listed.lines().count(), MEMBERS.len());
    assert_eq!(owners(&hub, &first).await, ["one"; 6]);
    first.running.terminate().await.exited(0);
    let first = Server::ready(sharded(&one, "one", &one.port)).await;
    first.running.logged(&["serving saved data"]).await;
    one.serves("configmaps", &LISTED).await;
}
