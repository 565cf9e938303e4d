//! `--state-dir`.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use rustix::process::Signal;
use serde_json::json;
use testkit::{Crd, eventually, eventually_eq};
use tokio::time::sleep;

use crate::{members::Members, program::Program, server::Server};

impl Members {
    fn state(&self) -> PathBuf {
        self.scratch.path().join("state")
    }

    fn serve_with_state(&self, resources: &str) -> Program {
        self.serve(resources).flag("--state-dir", self.state())
    }

    fn saved_caches(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.state()).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|file| file.extension().is_some_and(|own| own == "cache")).collect()
    }
}

#[tokio::test]
async fn saved_data_is_served_with_a_warning_and_proves_nothing() {
    let (members, mut definition) = (Members::new().await, Crd::widgets(&Crd::unique_group()));
    definition["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Colour", "type": "string", "jsonPath": ".spec.colour"}]);
    let (crd, ns) = (members.eu.install_crd(definition).await, members.namespace.name());
    members.eu.apply(crd.object(ns, "gear", json!({"colour": "teal"}))).await;
    let (relay, relayed) = members.eu.relay();
    members.join("eu", &relayed);
    let (resources, kubectl) = (format!("cm,{}", crd.name()), members.kubectl());
    let table = async || kubectl.output(["get", crd.name(), "-A"]).await.stdout;

    let first = Server::ready(members.serve_with_state(&resources)).await;
    eventually("the column", table, |table| table.contains("teal")).await;
    members.serve_with_state(&resources).output().await.exited(1).said("in use by another process");
    first.running.terminate().await.exited(0);

    // The member hangs, so it has neither synced nor failed.
    relay.swallow();
    let second = Server::listening(members.serve_with_state(&resources)).await;
    let list = async || kubectl.output(["get", "cm", "-A", "-ojsonpath={..data.value}"]).await;
    let listed = eventually("both members", list, |own| own.stdout == "eu us-east").await;
    assert!(
        listed.stderr.contains("data is stale") && listed.stderr.contains("saved"),
        "{listed:?}"
    );
    assert_eq!(second.admin("/readyz").await.0, 503);
    eventually("the saved column", table, |table| table.contains("teal")).await;

    relay.refuse();
    second.running.logged(&["the gateway is ready"]).await;
    for path in [
        "/api/v1/namespaces/NS/configmaps/absent",
        "/qualified/api/v1/namespaces/NS/configmaps",
        "/clusters/eu/api/v1/namespaces/NS/configmaps/settings",
        "/clusters/eu/api/v1/namespaces/NS/configmaps?watch=1",
    ] {
        let said = kubectl.output(["get", "--raw", &path.replace("NS", ns)]).await.stderr;
        assert!(
            said.contains("ServiceUnavailable") && said.contains("only saved data"),
            "{path}: {said}"
        );
    }
    relay.pass();
    let strict = ["--context=fleet-qualified", "get", "cm", "-n", ns, "-ojsonpath={..data.value}"];
    eventually_eq("a strict list", "eu us-east", async || kubectl.output(strict).await.stdout)
        .await;
}

#[tokio::test]
async fn a_fault_of_the_folder_costs_one_line_and_a_list() {
    let members = Members::new().await;
    let run = async |program: Program, words: &str| {
        let server = Server::ready(program).await;
        let values = members.kubectl().run(["get", "cm", "-A", "-ojsonpath={..data.value}"]).await;
        let log = server.running.terminate().await.exited(0).stderr;
        assert_eq!((&*values, log.matches(words).count()), ("eu us-east", 1), "{log}");
    };
    run(members.serve_with_state("cm"), "the gateway is ready").await;
    fs::write(&members.saved_caches()[0], "cut").unwrap();
    run(members.serve_with_state("cm"), "truncated or damaged").await;

    // A folder in the place of the partial file makes each write fail, as a full disk does.
    for file in members.saved_caches() {
        fs::remove_file(&file).unwrap();
        fs::create_dir(file.with_added_extension("partial")).unwrap();
    }
    run(members.serve_with_state("cm"), "cannot save the caches").await;
    let below_a_file = members.written().join("state");
    run(members.serve("cm").flag("--state-dir", below_a_file), "cannot use the state folder").await;
}

#[tokio::test]
async fn after_a_kill_at_any_moment_a_strict_view_shows_the_truth_or_nothing() {
    let (members, mut random) = (Members::new().await, fastrand::Rng::with_seed(1));
    let (kubectl, ns) = (members.kubectl(), members.namespace.name());
    let mut truth = BTreeMap::from([("settings".to_owned(), "eu".to_owned())]);
    let list = ["--context=fleet/eu", "get", "cm", "-n", ns, "-ojsonpath={..data.value}"];
    for round in 0..8 {
        let mut server = Server::listening(members.serve_with_state("cm")).await;
        let first = eventually(
            "an answer",
            async || kubectl.output(list).await,
            |own| !own.stdout.is_empty(),
        );
        assert_eq!(
            first.await.stdout,
            Vec::from_iter(truth.values().cloned()).join(" "),
            "round {round}"
        );

        let writes = async {
            for write in 0..random.usize(1..10) {
                let (name, value) = (format!("map-{}", random.u8(..6)), format!("{round}.{write}"));
                let map = members.namespace.config_map(&name, &value);
                match truth.remove(&name).filter(|_| random.bool()) {
                    Some(_) => members.eu.delete(&map).await,
                    None => {
                        members.eu.apply(map).await;
                        truth.insert(name, value);
                    }
                }
            }
        };
        // The first save in the background comes after five seconds.
        let mut moments = fastrand::Rng::with_seed(round);
        let (signal, life) = match round % 3 {
            0 => (Signal::KILL, moments.u64(4800..5400)),
            1 => (Signal::TERM, moments.u64(..100)),
            _ => (Signal::KILL, moments.u64(..100)),
        };
        let end = async {
            sleep(Duration::from_millis(life)).await;
            server.running.signal(signal);
            sleep(Duration::from_millis(moments.u64(..20))).await;
        };
        tokio::join!(writes, end);
    }
    assert_eq!(members.saved_caches().len(), 2);
}
