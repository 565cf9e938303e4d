//! Text that looks like a number, a truth value or a date stays text between kubectl and Fleetwatch.

use fleetwatch::{Connection, Trust};
use fleetwatch_tests::connection;
use serde_json::json;
use testkit::{Kubeconfig, Kubectl, Scratch};

use crate::plugin::V1;

const LOOKALIKES: &str = "7234e561 1e999 -1e999 1.5e400 .5e999 1_0e999 12e3 1e-999 0123 089 0x1f 0X1F \
    0xfffffffffffffffff 0o17 0o9 0b11 1_000 _1 1_ 1__0 0x_ 12345678901234567890123 1.2.3 1. +1 - \
    inf nan infinity Infinity NaN .inf .iNf -.INF +.inF .nan .nAn -.nan \
    y n no nO yes yEs on oN off oFF true tRUE fALSE null nULL ~ = << \
    2024-01-02 2024-01-02T03:04:05Z 12:30:45 190:20:30.15";

fn base(name: &str) -> Kubeconfig {
    Kubeconfig::new(name, "https://eu.test")
}

/// A context in which `text` is the namespace, the token and the name of everything.
fn named(text: &str) -> Kubeconfig {
    base(text).with_namespace(text).with_token(text)
}

#[tokio::test]
async fn what_kubectl_writes_is_read_as_it_was_meant() {
    let folder = Scratch::new().unwrap();
    let all: Vec<_> = LOOKALIKES.split(' ').map(named).collect();
    let as_json: serde_json::Value = serde_saphyr::from_str(&Kubeconfig::merge(&all)).unwrap();
    let file = folder.write("config", as_json.to_string()).unwrap();
    Kubectl::new(&file).run(["config", "set-context", "preview", "--namespace=7234e561"]).await;
    let written = std::fs::read_to_string(file).unwrap();
    assert!(written.contains("namespace: 7234e561\n"), "{written}");

    for (text, expected) in LOOKALIKES.split(' ').zip(&all) {
        let read = Connection::from_kubeconfig(written.as_bytes(), Some(text), &Trust::local());
        let read = read.unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(read.namespace(), Some(text));
        assert_eq!(read, connection(expected), "{text}");
    }
}

#[tokio::test]
async fn what_is_written_is_read_by_kubectl_as_it_was_meant() {
    let (folder, args) = (Scratch::new().unwrap(), Vec::from_iter(LOOKALIKES.split(' ')));
    let user = json!({"exec": {"apiVersion": V1, "command": "login", "args": args}});
    let written = connection(&base("eu").with_user(user)).to_kubeconfig().await.unwrap();
    let kubectl = Kubectl::new(folder.write("config", written).unwrap());
    let read = kubectl.run(["config", "view", "-o=jsonpath={.users[0].user.exec.args[*]}"]).await;
    assert_eq!(read, LOOKALIKES);
}
