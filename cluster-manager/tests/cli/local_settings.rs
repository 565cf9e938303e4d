//! What the binary takes from the user's environment, as kubectl does: kuberc, `PATH` and the
//! system's certificate authorities.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use serde_json::{Value, json};
use testkit::{ControlPlane, Kubeconfig, PAGED, Scratch, local, openssl::Request};

use crate::program::{Outcome, Program};

const V1: &str = "client.authentication.k8s.io/v1";
const HEAD: &str = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n";

/// A home with the plugins `bin/login` and `other/login`, of which only the first is on `PATH`.
struct Home {
    folder: Scratch,
    admin: Kubeconfig,
}

impl Home {
    async fn new() -> Self {
        let (folder, admin) = (Scratch::new().unwrap(), local(PAGED).await.kubeconfig().clone());
        let answer =
            json!({"apiVersion": V1, "kind": "ExecCredential", "status": {"token": admin.token()}});
        for name in ["bin", "other"] {
            fs::create_dir_all(folder.path().join(name)).unwrap();
            let script = format!("#!/bin/sh\necho {name} > \"$HOME/ran\"\necho '{answer}'\n");
            let file = folder.write(&format!("{name}/login"), script).unwrap();
            fs::set_permissions(file, Permissions::from_mode(0o755)).unwrap();
        }
        fs::create_dir(folder.path().join(".kube")).unwrap();
        Self { folder, admin }
    }

    /// Lists with the plugin `command`, and says which plugin ran. `HOME` in any text is this folder.
    async fn run(&self, command: &str, kuberc: &str, env: &[(&str, &str)]) -> (String, Outcome) {
        let home = self.folder.path();
        let expand = |text: &str| text.replace("HOME", home.to_str().unwrap());
        let exec = json!({"apiVersion": V1, "command": expand(command), "env": [{"name": "PATH", "value": home.join("other")}]});
        let kubeconfig =
            self.folder.write("config", self.admin.with_user(json!({"exec": exec})).text());
        self.folder.write(".kube/kuberc", expand(kuberc)).unwrap();
        let ran = self.folder.write("ran", "").unwrap();
        let program = list(&kubeconfig.unwrap()).env("HOME", home).env("PATH", home.join("bin"));
        let program =
            env.iter().fold(program, |program, (name, value)| program.env(name, expand(value)));
        let outcome = program.output().await;
        (fs::read_to_string(ran).unwrap().trim().to_owned(), outcome)
    }
}

fn list(kubeconfig: &Path) -> Program {
    Program::new(["watch", "namespaces", "--until-synced"]).flag("--kubeconfig", kubeconfig)
}

fn policy(name: &str) -> String {
    format!("{HEAD}credentialPluginPolicy: {name}\n")
}

fn allowlist(entries: &str) -> String {
    format!("{}credentialPluginAllowlist: {entries}\n", policy("Allowlist"))
}

#[tokio::test]
async fn a_plugin_that_kuberc_allows_runs() {
    let home = Home::new().await;
    for (command, kuberc, env, expected) in [
        ("login", String::new(), &[][..], "bin"),
        ("login", format!("{HEAD}aliases: [{{name: a, command: get}}]"), &[], "bin"),
        ("login", policy("AllowAll"), &[], "bin"),
        ("login", allowlist("[{command: login}]"), &[], "bin"),
        ("login", allowlist("[{name: other}, {name: HOME/bin/login}]"), &[], "bin"),
        ("HOME/bin/login", allowlist("[{command: login}]"), &[], "bin"),
        ("HOME/other/login", allowlist("[{command: HOME/other/login}]"), &[], "other"),
        ("login", policy("DenyAll"), &[("KUBERC", "off")], "bin"),
        ("login", policy("DenyAll"), &[("KUBECTL_KUBERC", "false")], "bin"),
    ] {
        let (ran, outcome) = home.run(command, &kuberc, env).await;
        assert_eq!((&*ran, outcome.code), (expected, Some(0)), "{kuberc}{}", outcome.stderr);
    }
    // kubectl also goes on, with a warning, if it cannot read a kuberc that nobody named.
    home.run("login", "[", &[]).await.1.exited(0).said("kuberc");
}

#[tokio::test]
async fn a_plugin_that_kuberc_forbids_does_not_run() {
    let home = Home::new().await;
    home.folder.write("named", policy("DenyAll")).unwrap();
    let unlisted = "is not in the credentialPluginAllowlist";
    for (command, kuberc, env, words) in [
        ("login", policy("DenyAll"), &[][..], "DenyAll"),
        ("login", format!("kind: Other\n---\n{}---\n[", policy("DenyAll")), &[], "DenyAll"),
        ("login", policy("AllowAll"), &[("KUBERC", "HOME/named")], "DenyAll"),
        ("login", policy("AllowAll"), &[("KUBERC", "HOME/missing")], "missing"),
        ("login", allowlist("[{command: other}]"), &[], unlisted),
        ("HOME/other/login", allowlist("[{command: login}]"), &[], unlisted),
        ("login", allowlist("[{command: HOME/other/login}]"), &[], unlisted),
        ("login", policy("Allowlist"), &[], "needs a credentialPluginAllowlist"),
        ("login", policy("denyall"), &[], "must be AllowAll, DenyAll or Allowlist"),
        (
            "login",
            format!("{HEAD}credentialPluginAllowlist: [{{name: a}}]"),
            &[],
            "needs credentialPluginPolicy",
        ),
    ] {
        let (ran, outcome) = home.run(command, &kuberc, env).await;
        assert_eq!(ran, "", "{kuberc}");
        outcome.said(words);
    }
}

/// Other systems have a store that a test cannot replace.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_systems_authorities_vouch_for_what_a_kubeconfigs_would() {
    let (folder, authority) =
        (Scratch::new().unwrap(), Request::authority().key("P-521").self_signed());
    let served =
        Request::server("api.test").extension("basicConstraints=CA:TRUE").signed_by(&authority);
    let pair = folder.write("pair", served.certificate + &served.key).unwrap();
    let flag = format!("--tls-sni-cert-key={0},{0}:api.test", pair.display());
    let plane = ControlPlane::builder().flag(flag).start().await;
    let kubeconfig =
        plane.kubeconfig().with_cluster_field("certificate-authority-data", Value::Null);
    let kubeconfig = kubeconfig.with_cluster_field("tls-server-name", "api.test");
    let file = folder.write("config", kubeconfig.text()).unwrap();
    let trusting =
        |pem| list(&file).env("SSL_CERT_FILE", folder.write("roots", pem).unwrap()).output();
    trusting(authority.certificate).await.exited(0);
    trusting(plane.serving_ca().pem()).await.said("is not signed by");
}
