//! The placement controller as three processes, which are killed, stopped and asked to leave.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use testkit::{Cluster, HUB, PAGED, Port, STREAMING, eventually, eventually_eq, eventually_some};

use super::Program;

const PROGRAM: &str = env!("CARGO_BIN_EXE_placement");

struct Replica {
    program: Program,
    port: Port,
}

impl Replica {
    fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.program.process.child()), signal).unwrap();
    }

    fn get(&self, path: &str) -> String {
        let (mut answer, Ok(mut stream)) = (String::new(), TcpStream::connect(self.port.address()))
        else {
            return String::new();
        };
        write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    fn owned(&self) -> usize {
        let metrics = self.get("/metrics");
        let count = metrics.lines().find_map(|line| line.strip_prefix("fleetwatch_owned_members "));
        count.map_or(0, |count| count.parse().unwrap())
    }
}

/// Waits until the replicas own every member between them, and takes out one that owns some.
async fn take_an_owner(replicas: &mut Vec<Replica>) -> Replica {
    eventually_eq("every member to be owned", 3, async || {
        replicas.iter().map(Replica::owned).sum::<usize>()
    })
    .await;
    let owner =
        eventually_some("an owner", async || replicas.iter().position(|own| own.owned() > 0)).await;
    replicas.remove(owner)
}

#[tokio::test]
async fn members_keep_one_owner_while_replicas_are_killed_and_stopped() {
    let (hub, one, two) =
        tokio::join!(testkit::shared(HUB), testkit::shared(STREAMING), testkit::shared(PAGED));
    let (members, namespace) = ([&hub, &one, &two], hub.namespace().await);
    let _namespaces =
        tokio::join!(one.namespace_named(namespace.name()), two.namespace_named(namespace.name()));
    let definition = Command::new(PROGRAM).arg("crd").output().unwrap().stdout;
    let _definition = hub.install_crd(serde_json::from_slice::<Value>(&definition).unwrap()).await;
    for (number, member) in members.iter().enumerate() {
        let labels = json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"});
        let metadata =
            json!({"namespace": namespace.name(), "name": format!("m{number}"), "labels": labels});
        let data = json!({"kubeconfig": member.kubeconfig().text()});
        hub.create(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        )
        .await;
    }
    let start = || {
        let port = Port::reserve().unwrap();
        let args = [namespace.name(), &port.address().to_string()];
        Replica { program: Program::start(PROGRAM, &args, &[hub.kubeconfig().clone()]), port }
    };
    let mut replicas = vec![start(), start(), start()];
    let metadata = json!({"namespace": namespace.name(), "name": "web"});
    let copy = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata});
    let in_each = async |pointer: &str| {
        let field = async |member: &Cluster| member.fetch(&copy).await?.pointer(pointer).cloned();
        [field(members[0]).await, field(members[1]).await, field(members[2]).await]
    };
    let place = async |size: u32| {
        let spec = json!({"clusters": "", "image": "web", "replicas": size});
        let placement = hub.apply(json!({"apiVersion": "example.fleetwatch.dev/v1", "kind": "Placement", "metadata": metadata, "spec": spec})).await;
        eventually_eq("every copy", [(); 3].map(|()| Some(json!(size))), || {
            in_each("/spec/replicas")
        })
        .await;
        placement
    };
    let placement = place(1).await;
    one.patch_status(&copy, json!({"replicas": 1, "readyReplicas": 1})).await;
    eventually(
        "the status",
        || hub.fetch(&placement),
        |own| own.as_ref().unwrap()["status"]["readyReplicas"] == 1,
    )
    .await;
    assert!(
        replicas.iter().all(
            |own| own.get("/readyz").contains(" 200 ") && own.get("/healthz").contains(" 200 ")
        )
    );

    take_an_owner(&mut replicas).await.signal(Signal::KILL);
    place(2).await;

    // On waking it holds an old Placement, and hears that its copies differ from that.
    let mut stopped = take_an_owner(&mut replicas).await;
    stopped.signal(Signal::STOP);
    place(3).await;
    let generations = in_each("/metadata/generation").await;
    stopped.signal(Signal::CONT);
    stopped.program.prints("lost the replica's Lease").await;
    eventually("it to get members again", async || stopped.owned(), |&owned| owned > 0).await;
    assert_eq!(in_each("/metadata/generation").await, generations);

    stopped.signal(Signal::TERM);
    assert!(stopped.program.exit().await.success());
    hub.delete(&placement).await;
    eventually_eq("the finalizer to be released", None, || hub.fetch(&placement)).await;
    assert_eq!(in_each("/metadata/name").await, [None, None, None]);
}
