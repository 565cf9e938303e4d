//! Every form of kubeconfig gives the user that kubectl gets, or is refused as kubectl refuses it.

use std::{fs, os::unix::fs::symlink};

use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwatch::Reason;
use serde_json::{Value, json};
use testkit::{ControlPlane, Kubeconfig, Kubectl, PAGED, Port, local, openssl};

use super::bench::Bench;
use crate::{
    credentials::oidc::{Provider, jwt},
    plugin::{Plugin, V1},
    transport::{
        assert_says,
        front::Front,
        proxy::{Proxy, URL_LOGIN},
    },
};

fn wrapped(text: &str, separator: &str) -> String {
    let encoded = STANDARD.encode(text);
    encoded.as_bytes().chunks(64).map(|line| String::from_utf8_lossy(line) + separator).collect()
}

/// A file as a person writes it, with `more` after its only context.
fn by_hand(admin: &Kubeconfig, more: &str) -> String {
    let (server, token) = (admin.server(), admin.token().expect("a token"));
    let ca = STANDARD.encode(admin.ca().expect("a CA"));
    format!(
        "# Für die Produktion\napiVersion: v1\nkind: Config\ncurrent-context: main\npreferences: {{}}\n\
        clusters:\n- name: main\n  cluster:\n    server: {server}\n    certificate-authority-data: {ca}\n\
        users:\n- name: main\n  user:\n    token: \"{token}\" # the administrator\n\
        contexts:\n- name: main\n  context: &main {{cluster: main, user: main}}\n{more}"
    )
}

#[tokio::test]
async fn files_as_editors_and_windows_save_them() {
    let (bench, admin) = (Bench::new(), local(PAGED).await.kubeconfig().clone());
    let plain = by_hand(&admin, "");
    let crlf = plain.replace('\n', "\r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{crlf}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let as_json = Kubectl::new(bench.write("config", &plain))
        .run(["config", "view", "--raw", "-o", "json"])
        .await;
    let texts = [
        ("CRLF", crlf.clone()),
        ("a byte order mark", format!("\u{feff}{crlf}")),
        ("JSON with tabs", as_json.replace("    ", "\t")),
        ("JSON after a byte order mark", format!("\u{feff}{as_json}")),
        ("no apiVersion or kind", plain.replace("apiVersion: v1\nkind: Config\n", "")),
        (
            "extensions that are null or have no name",
            plain.replace(
                "  cluster:\n",
                "  cluster:\n    extensions: [{name: a}, {extension: {}}]\n",
            ),
        ),
        ("two documents", format!("---\n{plain}---\nkind: Other\n")),
        ("a repeated key", format!("current-context: other\n{plain}")),
        ("unknown fields", plain.replace("  user:\n", "  note: 1\n  user:\n    note: [a]\n")),
        (
            "a merge key",
            by_hand(&admin, "- {name: b, context: {<<: *main}}\n")
                .replace("context: main", "context: b"),
        ),
        (
            "an unused context without a cluster",
            by_hand(&admin, "- {name: b, context: {user: main}}\n"),
        ),
        (
            "unused contexts that dangle or are null",
            by_hand(&admin, "- {name: b, context: {cluster: x}}\n- {name: c, context: null}\n"),
        ),
    ];
    let texts = texts.map(|(form, text)| (form, text.into_bytes()));
    for (form, bytes) in texts
        .into_iter()
        .chain([("UTF-16LE", utf16(u16::to_le_bytes)), ("UTF-16BE", utf16(u16::to_be_bytes))])
    {
        bench.accepts(form, bytes, "admin").await;
    }
}

#[tokio::test]
async fn servers_and_their_authorities() {
    let (bench, cluster) = (Bench::new(), local(PAGED).await);
    let (admin, ca) = (cluster.kubeconfig(), cluster.kubeconfig().ca().unwrap());
    let bare = admin.with_cluster_field("certificate-authority-data", Value::Null);
    let (_front, rancher) =
        Front::gateway(admin, &["h2", "http/1.1"], "/k8s/clusters/c-m-4x7").await;
    let (proxy, hidden) = (Proxy::start(cluster.address(), None).await, Port::reserve().unwrap());
    let through = |scheme| {
        admin
            .via(hidden.address())
            .with_cluster_field("proxy-url", format!("{scheme}://{URL_LOGIN}@{}", proxy.address))
    };
    let damaged = ca.replacen("\nM", "\n?", 1);
    bench.write(
        "ca.crt",
        format!("Bag Attributes\n{}{ca}", testkit::Authority::generate().pem())
            .replace('\n', "\r\n"),
    );
    for (form, kubeconfig) in [
        (
            "a wrapped CA",
            admin.with_cluster_field("certificate-authority-data", wrapped(&ca, "\n")),
        ),
        (
            "a CA wrapped on Windows",
            admin.with_cluster_field("certificate-authority-data", wrapped(&ca, "\r\n")),
        ),
        (
            "a relative bundle",
            bare.with_cluster_field("certificate-authority", "nowhere/../ca.crt"),
        ),
        (
            "empty fields",
            admin
                .with_cluster_field("certificate-authority", "")
                .with_cluster_field("proxy-url", ""),
        ),
        ("a bundle with a damaged certificate", admin.with_ca(&format!("{damaged}{ca}"))),
        ("a bundle that is cut short", admin.with_ca(&format!("{ca}{}", &ca[..100]))),
        (
            "a CA as a list of bytes",
            admin.with_cluster_field("certificate-authority-data", ca.as_bytes()),
        ),
        (
            "an address in brackets as the name",
            admin.with_cluster_field("tls-server-name", "[127.0.0.1]"),
        ),
        ("no verification", bare.with_cluster_field("insecure-skip-tls-verify", true)),
        ("tls-server-name", admin.with_cluster_field("tls-server-name", "kubernetes.default.svc")),
        ("a trailing slash", admin.with_cluster_field("server", format!("{}/", admin.server()))),
        ("Rancher's path", rancher.clone()),
        (
            "a path with a slash",
            rancher.with_cluster_field("server", format!("{}/", rancher.server())),
        ),
        ("an HTTP proxy", through("http")),
        ("a SOCKS proxy", through("socks5")),
    ] {
        bench.accepts(form, kubeconfig.text(), "admin").await;
    }
}

#[tokio::test]
async fn tokens_and_impersonation() {
    let (bench, cluster) = (Bench::new(), local(PAGED).await);
    let (admin, user) = (cluster.kubeconfig(), cluster.user().await);
    let (token, name) = (user.token(), user.name());
    let provider = Provider::start(vec![token.into()]).await;
    let mut unused_plugin = Plugin::running("exit 1").user();
    unused_plugin["token"] = json!(token);
    let in_yaml = Plugin::running("cat credential");
    in_yaml.write(
        "credential",
        &format!(
            "apiVersion: {V1}\nkind: ExecCredential\nstatus: {{token: old, token: {token}}}\n---\n"
        ),
    );
    bench.write("token", format!("{token}\n"));
    let absolute = bench.write("padded", format!(" {token}\r\n\r\n"));
    let extra = json!({"example.com/reason": ["a b", "c"]});
    for (form, stanza, expected) in [
        ("a relative tokenFile with a newline", json!({"tokenFile": "token"}), name),
        ("a padded tokenFile", json!({"tokenFile": absolute}), name),
        ("a token and a tokenFile", json!({"token": admin.token(), "tokenFile": "token"}), name),
        ("a token and a missing tokenFile", json!({"token": token, "tokenFile": "missing"}), name),
        (
            "empty fields",
            json!({"token": token, "client-certificate": "", "client-key": "", "tokenFile": ""}),
            name,
        ),
        (
            "null fields",
            json!({"token": token, "client-key-data": null, "exec": null, "as-groups": null}),
            name,
        ),
        ("a token beside a plugin", unused_plugin, name),
        ("a plugin that prints YAML", in_yaml.user(), name),
        ("OIDC", provider.user(token, ""), name),
        ("OIDC with an expired token", provider.user(&jwt(1), "refresh-0"), name),
        (
            "impersonation",
            json!({"token": admin.token(), "as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}),
            "zoë",
        ),
    ] {
        bench.accepts(form, admin.with_user(stanza).text(), expected).await;
    }
}

#[tokio::test]
async fn the_plugins_of_eks_gke_and_aks_are_told_what_kubectl_tells_them() {
    let (bench, admin) = (Bench::new(), local(PAGED).await.kubeconfig().clone());
    let plugin = Plugin::running(
        r#"printf '["%s", %s]' "$* $PROFILE" "$KUBERNETES_EXEC_INFO" >> told; cat credential"#,
    );
    let script = &plugin.user()["exec"]["args"][0];
    fs::create_dir(bench.0.path().join("bin")).unwrap();
    symlink("/bin/sh", bench.0.path().join("bin/sh")).unwrap();
    let beta = "client.authentication.k8s.io/v1beta1";
    let extensions = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a", "n": 1}}]);
    for (name, exec) in [
        (
            "arn:aws:eks:eu-west-1:111122223333:cluster/shop",
            json!({
                "apiVersion": beta, "command": "sh", "args": [script, "--region", "eu-west-1", "eks", "get-token"],
                "env": [{"name": "PROFILE", "value": "prod", "note": {}}, {"name": "EMPTY", "value": null}], "interactiveMode": "",
            }),
        ),
        (
            "gke_shop_europe-west1_prod",
            json!({
                "apiVersion": beta, "command": "sh", "args": [script], "installHint": "Install\n  it", "provideClusterInfo": true,
            }),
        ),
        (
            "shop-aks",
            json!({
                "apiVersion": beta, "command": "sh", "args": [script, "get-token", "--login", "azurecli"], "env": null,
                "interactiveMode": "IfAvailable", "provideClusterInfo": false,
            }),
        ),
        (
            "relative",
            json!({"apiVersion": V1, "command": "./bin/sh", "args": [script], "interactiveMode": "Never"}),
        ),
    ] {
        let status = json!({"token": admin.token(), "expirationTimestamp": "2999-01-01T00:00:00Z"});
        let answer = json!({"kind": "ExecCredential", "apiVersion": exec["apiVersion"], "spec": {}, "status": status});
        plugin.write("credential", &answer.to_string());
        plugin.write("told", "");
        let kubeconfig = admin.named(name).with_cluster_field("extensions", extensions.clone());
        bench.accepts(name, kubeconfig.with_user(json!({"exec": exec})).text(), "admin").await;
        let told = plugin.read("told");
        let told: Vec<Value> =
            serde_json::Deserializer::from_str(&told).into_iter().map(Result::unwrap).collect();
        assert_eq!(told[0], told[1], "{name}");
    }
}

#[tokio::test]
async fn the_client_certificates_of_kind_k3s_and_minikube() {
    let (bench, plane) = (Bench::new(), ControlPlane::start().await);
    let (admin, identity) = (plane.kubeconfig(), plane.client_ca().client("carol", "staff"));
    let (certificate, key) = (&identity.certificate, &identity.key);
    bench.write("client.crt", certificate);
    bench.write("client.key", key);
    bench.write("both.pem", format!("{key}{certificate}").replace('\n', "\r\n"));
    let data = |certificate: &str, key: &str| json!({"client-certificate-data": wrapped(certificate, "\n"), "client-key-data": STANDARD.encode(key)});
    let mut with_token = data(certificate, key);
    with_token["token"] = json!(admin.token());
    let plugin =
        Plugin::issuing(json!({"clientCertificateData": certificate, "clientKeyData": key}));
    for (form, stanza) in [
        ("kind's inline pair", data(certificate, key)),
        (
            "k3s's chain and SEC 1 key",
            data(
                &format!("{certificate}{}", plane.client_ca().pem()),
                &openssl::run("ec -in key", &[("key", key)]),
            ),
        ),
        (
            "minikube's files",
            json!({"client-certificate": "client.crt", "client-key": "./client.key"}),
        ),
        (
            "the kubelet's single file",
            json!({"client-certificate": "both.pem", "client-key": "both.pem"}),
        ),
        ("AKS's pair beside a token", with_token),
        ("a plugin's pair", plugin.user()),
    ] {
        bench.accepts(form, admin.with_user(stanza).text(), "carol").await;
    }
}

#[tokio::test]
async fn what_kubectl_refuses_is_refused_with_the_file_the_context_and_the_field() {
    let (bench, admin) = (Bench::new(), local(PAGED).await.kubeconfig().named("eu"));
    let ca = bench.write("ca.crt", admin.ca().unwrap());
    let user = |stanza| admin.with_user(stanza);
    let certificate = STANDARD.encode(admin.ca().unwrap());
    let closed = Port::reserve().unwrap();
    let bare_issuer = json!({"idp-issuer-url": closed.address().to_string(), "client-id": "k", "refresh-token": "r"});
    for (field, kubeconfig) in [
        (
            "certificate-authority-data",
            admin.with_cluster_field("certificate-authority-data", "%%%"),
        ),
        ("certificate-authority-data", admin.with_ca("not PEM")),
        (
            "certificate-authority and",
            admin.with_cluster_field("certificate-authority", ca.to_str()),
        ),
        ("insecure-skip-tls-verify", admin.with_cluster_field("insecure-skip-tls-verify", true)),
        ("insecure-skip-tls-verify", admin.with_cluster_field("insecure-skip-tls-verify", "no")),
        ("proxy-url", admin.with_cluster_field("proxy-url", "ftp://127.0.0.1:1")),
        ("server", admin.with_cluster_field("server", "https://127.0.0.1:port")),
        (
            "begin the server's address with https://",
            admin.with_cluster_field("server", admin.server().replace("https://", "")),
        ),
        ("token", user(json!({"token": 7}))),
        ("tokenFile", user(json!({"tokenFile": "missing"}))),
        ("username", user(json!({"token": admin.token(), "username": "a", "password": "b"}))),
        ("client-key", user(json!({"client-certificate-data": certificate}))),
        (
            "client-certificate",
            user(json!({"client-certificate": "missing", "client-key": "missing"})),
        ),
        ("as-groups", user(json!({"token": admin.token(), "as-groups": ["a"]}))),
        (
            "exec.apiVersion",
            user(
                json!({"exec": {"command": "true", "apiVersion": "client.authentication.k8s.io/v1alpha1"}}),
            ),
        ),
        (
            "exec.interactiveMode",
            user(
                json!({"exec": {"command": "true", "apiVersion": V1, "interactiveMode": "Always"}}),
            ),
        ),
        ("idp-issuer-url", user(json!({"auth-provider": {"name": "oidc", "config": bare_issuer}}))),
        ("gke-gcloud-auth-plugin", user(json!({"auth-provider": {"name": "gcp"}}))),
    ] {
        let (ours, theirs) = bench.read(kubeconfig.text()).await;
        assert!(theirs.is_err(), "kubectl accepts this {field}");
        let (error, file) = (ours.unwrap_err(), bench.0.path().join("config"));
        assert_says(
            &error,
            Reason::InvalidKubeconfig,
            &format!("context \"eu\" of {}", file.display()),
        );
        assert_says(&error, Reason::InvalidKubeconfig, field);
    }
}

#[tokio::test]
async fn damage_from_pasting_is_refused_by_both_and_named() {
    let (bench, plain) = (Bench::new(), by_hand(local(PAGED).await.kubeconfig(), ""));
    for (words, text) in [
        ("Markdown fence", format!("```yaml\n{plain}```\n")),
        ("tab", plain.replace("\n  ", "\n\t")),
        ("no-break space", plain.replace(": ", ":\u{a0}")),
    ] {
        let (ours, theirs) = bench.read(text).await;
        assert!(theirs.is_err(), "kubectl accepts a {words}");
        assert_says(&ours.unwrap_err(), Reason::InvalidKubeconfig, words);
    }
}
