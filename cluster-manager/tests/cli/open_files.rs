//! A low limit on open files.

use testkit::{
    eventually,
    fleet::{Contents, Fleet},
    within,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
};

use crate::{members::Members, server::Server};

const LIMIT: usize = 96;

#[tokio::test]
async fn members_leave_room_for_probes_and_readers_and_the_rest_are_told_why() {
    let members = Members::new().await;
    let server = Server::ready(members.serve("cm").open_files(LIMIT)).await;
    let crowd = Fleet::start(vec![Contents::new(); LIMIT]).await.unwrap();
    members.directory.write("crowd.yaml", crowd.kubeconfig()).unwrap();
    server.running.logged(&["member is not ready", "open files"]).await;
    let connected = || async { crowd.members().iter().map(|m| m.connections()).sum::<usize>() };
    eventually("most members to connect", connected, |count| *count > LIMIT / 2).await;

    assert_eq!(server.admin("/healthz").await.0, 200);
    assert!(members.kubectl().run(["get", "cm", "-A"]).await.contains("settings"));
    let log = server.running.stderr();
    assert!(!log.contains("Too many open files"), "{log}");
}

#[tokio::test]
async fn idle_clients_make_way_for_probes_readers_and_members_and_cost_no_watch() {
    let members = Members::new().await;
    let server = Server::ready(members.serve("cm").open_files(LIMIT)).await;
    let mut watch = members.kubectl().command();
    watch.args(["get", "--raw=/api/v1/configmaps?watch=1"]).stdout(std::process::Stdio::piped());
    let mut watch = watch.spawn().unwrap();
    let mut events = BufReader::new(watch.stdout.take().unwrap()).lines();
    within("the watch to open", events.next_line()).await.unwrap().unwrap();

    let mut idle = Vec::new();
    for address in [server.gateway, server.admin].repeat(LIMIT) {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(server.admin("/healthz").await.0, 200);
    assert!(members.kubectl().run(["get", "cm", "-A"]).await.contains("settings"));
    members.join("late", members.eu.kubeconfig());
    while !within("an event", events.next_line()).await.unwrap().unwrap().contains(r#""late""#) {}
    let log = server.running.stderr();
    assert!(!log.contains("Too many open files"), "{log}");
}
