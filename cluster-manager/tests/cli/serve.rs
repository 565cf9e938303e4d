//! `cluster-manager serve`: the listener, its certificates and the written kubeconfig.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Stdio,
};

use testkit::{Authority, Kubectl, Port, within};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{members::Members, program::Program, server::Server};

fn mode(file: &Path) -> u32 {
    fs::metadata(file).unwrap().permissions().mode() & 0o777
}

async fn setting(kubectl: &Kubectl, path: &str) -> String {
    kubectl.run(["config", "view", "--raw", &format!("-ojsonpath={{{path}}}")]).await
}

/// Whether the gateway lists both members' settings to this kubeconfig, or else why not.
async fn reads(kubectl: &Kubectl, flags: &[&str]) -> Result<(), String> {
    let list = ["get", "cm", "-A", "-ojsonpath={.items[*].data.value}"];
    let output = kubectl.output(list.iter().chain(flags)).await;
    (output.stdout == "eu us-east").then_some(()).ok_or(output.stderr)
}

#[tokio::test]
async fn kubectl_reads_the_fleet_through_the_written_kubeconfig() {
    let members = Members::new().await;
    let server = Server::ready(members.serve("cm").flag("--log-level", "debug")).await;
    let (kubectl, ns) = (members.kubectl(), members.namespace.name());
    assert_eq!(mode(&members.written()), 0o600);
    assert_eq!(setting(&kubectl, ".current-context").await, "fleet");
    let table = kubectl.run(["get", "cm", "-A"]).await;
    assert!(table.contains("CLUSTER") && table.contains("us-east"), "{table}");
    let one = ["--context=fleet-qualified", "get", "cm", "settings@eu", "-n", ns, "-oname"];
    assert_eq!(kubectl.run(one).await.trim(), "configmap/settings@eu");
    assert!(reads(&kubectl, &["--token=wrong"]).await.unwrap_err().contains("logged in"));

    let token = setting(&kubectl, ".users[0].user.token").await;
    let outcome = server.running.terminate().await.exited(0);
    assert!(outcome.stdout.is_empty() && !outcome.stderr.contains(&token), "{outcome:?}");
}

#[tokio::test]
async fn both_versions_of_http_are_served() {
    let members = Members::new().await;
    let _server = Server::ready(members.serve("cm")).await;
    for (disabled, version) in [("", "HTTP/2.0"), ("1", "HTTP/1.1")] {
        let mut kubectl = members.kubectl().command();
        kubectl.args(["get", "--raw=/version", "-v=9"]).env("DISABLE_HTTP2", disabled);
        let output = kubectl.env("GODEBUG", "http2debug=1").output().await.unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{log}");
        assert_eq!(log.contains("http2: Transport encoding"), version == "HTTP/2.0", "{log}");
    }
}

#[tokio::test]
async fn a_selector_of_nearly_64_kib_is_served() {
    let members = Members::new().await;
    let _server = Server::ready(members.serve("cm")).await;
    let values = Vec::from_iter((0..1000).map(|number| format!("{number:060}")));
    let selector = format!("-lapp notin ({})", values.join(","));
    assert_eq!(reads(&members.kubectl(), &[&selector]).await, Ok(()));
}

#[tokio::test]
async fn a_copy_of_the_kubeconfig_and_edits_to_it_outlast_a_restart() {
    let (members, port) = (Members::new().await, Port::reserve().unwrap());
    let start = || Server::ready(members.serve_at("cm", &port.address().to_string()));
    let first = start().await;
    let copy = members.scratch.write("copy", fs::read(members.written()).unwrap()).unwrap();
    assert!(!fs::read_to_string(&copy).unwrap().contains("key"));
    let (kubectl, copy) = (members.kubectl(), Kubectl::new(copy));
    kubectl.run(["config", "set-context", "fleet", "--namespace=shop"]).await;
    drop(first);

    let second = start().await;
    assert_eq!(reads(&copy, &[]).await, Ok(()));
    assert_eq!(reads(&kubectl, &[]).await, Ok(()));
    assert_eq!(setting(&kubectl, ".contexts[0].context.namespace").await, "shop");
    assert_eq!(mode(&members.written().with_extension("ca-key.pem")), 0o600);
    drop(second);

    fs::set_permissions(members.written(), Permissions::from_mode(0o644)).unwrap();
    let third = start().await;
    third.running.logged(&["other users could read the token"]).await;
    assert!(reads(&copy, &[]).await.unwrap_err().contains("logged in"));
    assert_eq!((reads(&kubectl, &[]).await, mode(&members.written())), (Ok(()), 0o600));
}

#[tokio::test]
async fn a_file_that_is_not_ours_is_left_alone() {
    let members = Members::new().await;
    let refused = async |file: &Path, cause: &str| {
        let before = fs::read(file).unwrap();
        let outcome = members.serve("cm").output().await.exited(1).said(cause);
        assert_eq!(fs::read(file).unwrap(), before);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
        fs::remove_file(file).unwrap();
    };
    let theirs = members.eu.kubeconfig().named("fleet").with_token("hunter2").text();
    for text in [&theirs, "token: [hunter2", "# notes\n"] {
        refused(&members.scratch.write("fleet", text).unwrap(), "did not write").await;
    }
    refused(&members.scratch.write("fleet.ca-key.pem", "hunter2").unwrap(), "not written by").await;

    drop(Server::listening(members.serve("cm")).await);
    members.kubectl().run(["config", "set-credentials", "me", "--token=hunter2"]).await;
    refused(&members.written(), "did not write").await;

    fs::create_dir(members.written()).unwrap();
    members.serve("cm").output().await.exited(1).said("not a regular file");
}

#[tokio::test]
async fn a_link_to_an_empty_file_is_written_through() {
    let members = Members::new().await;
    let target = members.scratch.write("target", "").unwrap();
    symlink(&target, members.written()).unwrap();
    let _server = Server::ready(members.serve("cm")).await;
    assert!(members.written().is_symlink());
    assert_eq!(reads(&Kubectl::new(target), &[]).await, Ok(()));
}

#[tokio::test]
async fn the_gateway_cannot_become_its_own_member() {
    let members = Members::new().await;
    let serve = members.serve("cm").flag("--kubeconfig", members.scratch.path());
    serve.output().await.exited(2).said("its own member");
    let serve = Program::new(["serve", "cm", "--write-kubeconfig", "fleet"]).args([
        "--listen",
        "127.0.0.1:0",
        "--admin-listen",
        "127.0.0.1:0",
    ]);
    serve.env("KUBECONFIG", "./fleet").output().await.exited(2).said("its own member");
}

#[tokio::test]
async fn a_second_copy_fails_without_touching_the_kubeconfig() {
    let members = Members::new().await;
    let server = Server::listening(members.serve("cm")).await;
    let before = fs::read(members.written()).unwrap();
    let second = members.serve_at("cm", &server.gateway.to_string());
    second.flag("--advertise-url", "https://localhost").output().await.exited(1).said("--listen");
    assert_eq!(fs::read(members.written()).unwrap(), before);
}

#[tokio::test]
async fn the_generated_certificate_has_the_names_that_were_asked_for() {
    let (members, port) = (Members::new().await, Port::reserve().unwrap());
    let url = format!("https://localhost:{}", port.address().port());
    let serve = members.serve_at("cm", &port.address().to_string());
    let _server = Server::ready(serve.args(["--advertise-url", &url, "--tls-san", "a.test"])).await;
    let kubectl = members.kubectl();
    let qualified = setting(&kubectl, r#".clusters[?(@.name=="fleet-qualified")].cluster.server"#);
    assert_eq!(qualified.await, format!("{url}/qualified"));
    assert_eq!(reads(&kubectl, &[]).await, Ok(()));
    assert_eq!(reads(&kubectl, &["--tls-server-name=a.test"]).await, Ok(()));
    assert!(reads(&kubectl, &["--tls-server-name=b.test"]).await.unwrap_err().contains("x509"));
}

#[tokio::test]
async fn a_given_certificate_is_reloaded_but_never_half_of_one() {
    let members = Members::new().await;
    let write = |name, text: &str| members.scratch.write(name, text).unwrap();
    let (old_ca, new_ca) = (Authority::generate(), Authority::generate());
    let (old, new) = (old_ca.server(&["127.0.0.1"]), new_ca.server(&["127.0.0.1"]));
    let (chain, key) = (write("tls.crt", &old.certificate), write("tls.key", &new.key));
    let serve = || members.serve("cm").flag("--tls-cert", &chain).flag("--tls-key", &key);
    serve().output().await.exited(1).said("do not work together");

    write("tls.key", &old.key);
    let (server, kubectl) = (Server::ready(serve()).await, members.kubectl());
    let trust_old = format!("--certificate-authority={}", write("old", &old_ca.pem()).display());
    assert_eq!(reads(&kubectl, &[]).await, Ok(()));
    write("tls.key", &new.key);
    server.running.logged(&["keeping the last good certificate"]).await;
    assert_eq!(reads(&kubectl, &[&trust_old]).await, Ok(()));

    write("tls.crt", &new.certificate);
    server.running.logged(&["serving a new certificate"]).await;
    assert!(reads(&kubectl, &[&trust_old]).await.unwrap_err().contains("x509"));
    assert_eq!(reads(&kubectl, &[]).await, Ok(()));
    drop(server);

    // With the CA named, a copy of the kubeconfig outlasts a renewal.
    let server = Server::ready(serve().flag("--tls-ca", write("ca.crt", &new_ca.pem()))).await;
    let copy = Kubectl::new(write("copy", &fs::read_to_string(members.written()).unwrap()));
    let renewed = new_ca.server(&["127.0.0.1"]);
    write("tls.crt", &renewed.certificate);
    write("tls.key", &renewed.key);
    server.running.logged(&["serving a new certificate"]).await;
    assert_eq!(reads(&copy, &[]).await, Ok(()));
}

#[tokio::test]
async fn watches_are_limited_and_end_cleanly_at_a_stop() {
    let members = Members::new().await;
    let server = Server::ready(members.serve("cm").flag("--max-watches", "1")).await;
    let watch = ["get", "--raw=/api/v1/configmaps?watch=1"];
    let mut first = members.kubectl().command();
    let mut first = first.args(watch).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines();
    assert!(within("an event", lines.next_line()).await.unwrap().unwrap().contains("ADDED"));

    let file = kube::config::Kubeconfig::read_from(members.written()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    config.default_retry = false;
    let request = http::Request::get("/api/v1/configmaps?watch=1").body(Vec::new()).unwrap();
    let refusal = kube::Client::try_from(config).unwrap().request_text(request).await.unwrap_err();
    assert!(refusal.to_string().contains("limit of 1 open watches"), "{refusal}");

    let outcome = server.running.terminate().await.exited(0);
    assert!(!outcome.stderr.contains("cutting off"), "{outcome:?}");
    assert!(within("kubectl", first.wait()).await.unwrap().success());
}

#[tokio::test]
async fn readiness_waits_for_the_first_sync_but_not_for_a_dead_member() {
    let members = Members::new().await;
    let (relay, kubeconfig) = members.us.relay();
    relay.trickle(500);
    members.join("us-east", &kubeconfig);
    let server = Server::listening(members.serve("cm")).await;
    assert_eq!((server.admin("/healthz").await.0, server.admin("/readyz").await.0), (200, 503));
    relay.refuse();
    testkit::eventually_eq("readiness", 200, || async { server.admin("/readyz").await.0 }).await;
    let output = members.kubectl().output(["get", "cm", "-A"]).await;
    assert!(output.stdout.contains("settings") && output.stderr.contains("us-east"), "{output:?}");
}

#[tokio::test]
async fn a_member_that_trickles_is_waited_for_no_longer_than_the_ready_timeout() {
    let members = Members::new().await;
    members.us.apply(members.namespace.config_map("large", &"x".repeat(900_000))).await;
    let (relay, kubeconfig) = members.us.relay();
    relay.trickle(5000);
    members.join("us-east", &kubeconfig);
    let server = Server::ready(members.serve("cm").flag("--ready-timeout", "2s")).await;
    server.running.logged(&["no cache has synced for 2s"]).await;
    assert_eq!(server.admin("/readyz").await.0, 200);
}
