//! Credentials show in no error, log line or `Debug` output.

use std::{fs, io::Write, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwatch::{Connection, Trust};
use fleetwatch_tests::connection;
use serde_json::json;
use testkit::{Authority, Kubeconfig, PAGED, Port, Scratch, local};
use tracing::{Dispatch, Level, dispatcher};

use super::oidc::{Provider, jwt};
use crate::{
    plugin::{Plugin, V1},
    transport::whoami,
};

const SECRET: &str = "hunter2-hunter2";

#[test]
fn a_malformed_kubeconfig_is_never_quoted() {
    let with_user = |user: &str| {
        format!(
            "clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1'}}}}]\n\
            contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\nusers:\n- name: u\n  user: {user}\n"
        )
    };
    let users = [
        "SECRET",
        "[SECRET]",
        "{token: [SECRET]}",
        "{token: {SECRET: 1}}",
        "{token: \"SECRET\\nSECRET\"}",
        "{token: \"SECRET}",
        "{token: *SECRET}",
        "{token: !!int SECRET}",
        "{token: SECRET, password: SECRET}",
        "{client-certificate-data: SECRET, client-key-data: SECRET}",
        "{exec: SECRET}",
        "{exec: {command: a, args: SECRET}}",
        "{exec: {command: a, args: [SECRET], env: [{name: A, value: SECRET}]}}",
        "{exec: {command: a, provideClusterInfo: SECRET}}",
    ];
    let whole =
        ["SECRET", "users: SECRET", "users: [SECRET]", "kind: SECRET", "{\"users\": \"SECRET\"}"];
    let servers = [
        "https://a:SECRET@127.0.0.1:port",
        "ftp://a:SECRET@127.0.0.1",
        "https://a:SECRET/x@127.0.0.1",
    ];
    let servers = servers.map(|server| Kubeconfig::new("x", server).text());
    for text in users.map(with_user).into_iter().chain(whole.map(String::from)).chain(servers) {
        for trust in [Trust::local(), Trust::untrusted()] {
            let error = Connection::from_kubeconfig(
                text.replace("SECRET", SECRET).as_bytes(),
                None,
                &trust,
            )
            .unwrap_err();
            assert!(!format!("{error:?}").contains(SECRET), "{error:?}");
        }
    }
}

#[test]
fn no_failure_shows_a_credential_even_at_the_trace_level() {
    let folder = Scratch::new().unwrap();
    let path = folder.path().join("log");
    let log = Arc::new(fs::File::create(&path).unwrap());
    let subscriber = Dispatch::new(
        tracing_subscriber::fmt().with_max_level(Level::TRACE).with_writer(log.clone()).finish(),
    );
    // With only one dispatcher alive, tracing lets other tests' threads switch call sites off.
    let _second = Dispatch::new(tracing_subscriber::registry());
    let _guard = dispatcher::set_default(&subscriber);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime
        .enable_all()
        .on_thread_start(move || std::mem::forget(dispatcher::set_default(&subscriber)));

    let identity = Authority::generate().client("nobody", "nobody");
    runtime.build().unwrap().block_on(async {
        let admin = local(PAGED).await.kubeconfig().with_token(SECRET);
        let (closed, provider) = (Port::reserve().unwrap(), Provider::start(Vec::new()).await);
        let plugins = [
            Plugin::issuing(json!({"token": SECRET})),
            Plugin::issuing(json!({"token": [SECRET]})),
            Plugin::issuing(json!({"token": SECRET, "expirationTimestamp": SECRET})),
            Plugin::issuing(json!({"clientCertificateData": SECRET, "clientKeyData": identity.key})),
            Plugin::running(&format!("echo {SECRET}")),
            Plugin::running(&format!("echo {SECRET}; echo token={SECRET} >&2; exit 1")),
            // Only 4 KiB are kept, which end within the long token.
            Plugin::running(&format!("printf '%04080d {SECRET}%032d' 0 0 >&2; exit 1")),
        ];
        let echoing = json!({"exec": {
            "apiVersion": V1, "command": "sh", "args": ["-c", "echo \"$0 $KEY\" >&2; exit 1", SECRET],
            "env": [{"name": "KEY", "value": SECRET}],
        }});
        let two_lines = folder.write("token", format!("{SECRET}\n{SECRET}")).unwrap();
        let users = [
            json!({"token": SECRET}),
            json!({"token": SECRET, "tokenFile": two_lines}),
            json!({"tokenFile": two_lines}),
            provider.user(&jwt(1), SECRET),
            echoing,
        ];
        let users = users.into_iter().chain(plugins.iter().map(Plugin::user));
        let others = [
            admin.with_identity(&identity),
            admin.with_user(json!({"username": "a", "password": SECRET})).via(closed.address()),
            admin.with_cluster_field("server", format!("https://a:{SECRET}@{}", closed.address())),
            admin.with_cluster_field("proxy-url", format!("http://a:{SECRET}@{}", closed.address())),
        ];
        for kubeconfig in users.map(|user| admin.with_user(user)).chain(others) {
            let connection = connection(&kubeconfig);
            let error = whoami(&connection.client()).await.unwrap_err();
            writeln!(&*log, "{connection:#?} {:?} {error:?}", connection.server()).unwrap();
        }
    });

    let shown = fs::read_to_string(path).unwrap();
    assert!(shown.contains("keeping the last good credentials") && shown.contains("TRACE"));
    for secret in
        [SECRET, &STANDARD.encode(format!("a:{SECRET}")), identity.key.lines().nth(1).unwrap()]
    {
        assert_eq!(shown.lines().find(|line| line.contains(secret)), None);
    }
}
