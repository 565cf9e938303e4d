//! What a kubeconfig from a stranger may do.

use fleetwatch::{Connection, Error, ExecPolicy, Reason, Trust};
use serde_json::{Value, json};
use testkit::{Authority, Kubeconfig, PAGED, local};

use crate::{
    plugin::{Plugin, V1},
    transport::{assert_says, username},
};

const POLICY: &str = r#"
plugins:
- command: cloud
  args: [token, --cluster, "*"]
  env: [PROFILE]
  servers: ["https://*.clusters.test", "https://gateway.test:8443/clusters/*"]
  proxies: ["http://proxy.test:3128"]
"#;

/// Reading a kubeconfig does no I/O, so the hosts in these tests are never looked up.
fn read(kubeconfig: &Kubeconfig, trust: &Trust) -> Result<Connection, Error> {
    Connection::from_kubeconfig(kubeconfig.text().as_bytes(), None, trust)
}

fn policy(text: &str) -> Trust {
    Trust::with_exec_policy(ExecPolicy::parse(text.as_bytes()).expect("a valid policy"))
}

fn with_plugin(field: &str, value: Value) -> Kubeconfig {
    let mut exec =
        json!({"apiVersion": V1, "command": "cloud", "args": ["token", "--cluster", "eu"]});
    exec[field] = value;
    Kubeconfig::new("eu", "https://eu.clusters.test").with_user(json!({"exec": exec}))
}

#[test]
fn files_providers_and_plugins_are_refused_even_where_they_would_go_unused() {
    let plain = Kubeconfig::new("eu", "https://eu.clusters.test");
    let exec = json!({"apiVersion": V1, "command": "other"});
    let users = [
        ("tokenFile", json!({"tokenFile": "token"})),
        ("tokenFile", json!({"token": "t", "tokenFile": "token"})),
        ("client-certificate", json!({"client-certificate": "a.crt"})),
        ("client-key", json!({"client-key": "a.key"})),
        ("auth-provider", json!({"auth-provider": {"name": "oidc"}})),
        ("exec plugin", json!({"exec": exec})),
        ("exec plugin", json!({"token": "t", "exec": exec})),
    ];
    let ca = ("certificate-authority", plain.with_cluster_field("certificate-authority", "ca.crt"));
    for (field, kubeconfig) in
        users.map(|(field, user)| (field, plain.with_user(user))).into_iter().chain([ca])
    {
        for trust in [Trust::untrusted(), policy(POLICY)] {
            let error = read(&kubeconfig, &trust).unwrap_err();
            assert_says(&error, Reason::InvalidKubeconfig, field);
            assert_says(&error, Reason::InvalidKubeconfig, "untrusted");
        }
    }
    let authority = Authority::generate();
    read(&plain.with_token("t"), &Trust::untrusted()).unwrap();
    read(
        &plain.with_ca(&authority.pem()).with_identity(&authority.client("a", "b")),
        &Trust::untrusted(),
    )
    .unwrap();
}

#[test]
fn a_policy_allows_only_its_commands_arguments_variables_and_servers() {
    let trust = policy(POLICY);
    let allowed = with_plugin("env", json!([{"name": "PROFILE", "value": "any"}]));
    let cluster = |field, value: &str| allowed.with_cluster_field(field, value);
    for kubeconfig in [
        allowed.clone(),
        cluster("server", "https://EU.clusters.test:443/"),
        cluster("server", "https://gateway.test:8443/clusters/eu"),
        cluster("proxy-url", "http://a:b@proxy.test:3128"),
        cluster("tls-server-name", "api.clusters.test"),
    ] {
        read(&kubeconfig, &trust).unwrap();
    }
    for (words, kubeconfig) in [
        ("list it in the exec policy", with_plugin("command", json!("./cloud"))),
        ("args", with_plugin("args", json!(["token", "--cluster"]))),
        ("args", with_plugin("args", json!(["token", "--cluster", "eu", "--debug"]))),
        ("args", with_plugin("args", json!(["token", "--cluster", "--debug"]))),
        ("\"PATH\"", with_plugin("env", json!([{"name": "PATH", "value": "."}]))),
        ("servers", cluster("server", "http://eu.clusters.test")),
        ("servers", cluster("server", "https://eu.clusters.test:6443")),
        ("servers", cluster("server", "https://eu.clusters.test.other.test")),
        ("servers", cluster("server", "https://other.test/.clusters.test")),
        ("servers", cluster("server", "https://other.test#.clusters.test")),
        ("servers", cluster("server", "https://eu.clusters.test@other.test")),
        ("servers", cluster("server", "https://gateway.test:8443/clusters/../other")),
        ("tls-server-name", cluster("tls-server-name", "other.test")),
        ("proxies", cluster("proxy-url", "http://other.test:3128")),
        ("insecure-skip-tls-verify", allowed.with_cluster_field("insecure-skip-tls-verify", true)),
    ] {
        assert_says(&read(&kubeconfig, &trust).unwrap_err(), Reason::InvalidKubeconfig, words);
    }
}

#[test]
fn a_mistake_in_a_policy_is_an_error() {
    for (text, words) in [
        ("plugins: [{command: a}]", "servers"),
        ("plugins: [{command: a, servers: []}]", "plugins[0].servers"),
        ("plugins: [{command: a, servers: ['http://a.test']}]", "https://"),
        ("plugins: [{command: a, servers: [a.test]}]", "URL pattern"),
        ("plugins: [{command: a, arguments: [], servers: ['https://a.test']}]", "arguments"),
    ] {
        assert_says(&ExecPolicy::parse(text.as_bytes()).unwrap_err(), Reason::InvalidInput, words);
    }
}

#[test]
fn a_policy_is_read_as_templates_and_editors_write_it() {
    let without =
        |field: &str| POLICY.replace(&format!("  {field}: "), &format!("  {field}:\n  # "));
    for text in [
        format!("{POLICY}---\n"),
        format!("---\n# Generated\n---{POLICY}---\n# The end\n"),
        POLICY.replace("[PROFILE]", "null"),
        without("env"),
        without("proxies"),
        format!("{POLICY}- {{command: other, args: ~, servers: ['https://a.test']}}"),
        format!(
            "{POLICY}- {{command: other, args: [900, true, 1e999], servers: ['https://a.test']}}"
        ),
    ] {
        read(&with_plugin("env", Value::Null), &policy(&text)).unwrap();
    }
    read(&with_plugin("env", Value::Null), &policy("plugins:\n")).unwrap_err();
}

#[test]
fn a_slip_in_a_policys_yaml_is_named_with_its_remedy() {
    for (text, words) in [
        (
            format!("{POLICY}---{POLICY}"),
            "more than one document; put all entries under one `plugins`",
        ),
        (
            format!("{POLICY}{POLICY}"),
            "line 9, column 1: the key \"plugins\" is repeated; keep one",
        ),
        (POLICY.replace(": ", ":\u{a0}"), "a no-break space; use a plain one"),
        (POLICY.replace("\n  ", "\n\u{a0}\u{a0}"), "a no-break space; use a plain one"),
        (POLICY.replace(", --", ",\u{a0}--"), "a no-break space; use a plain one"),
        (
            POLICY.replace("\"*\"", "*"),
            "line 4, column 28: a value that begins with * needs quotes",
        ),
        (POLICY.replace("\"*\"", "*-prod"), "a value that begins with * needs quotes"),
        (POLICY.replace("[PROFILE]", "PROFILE"), "expected a list"),
        (POLICY.replace("\"*\"", "null"), "a value is missing"),
        (
            POLICY.replace("env:", "envs:"),
            "\"envs\" is not a field here; use one of command, args, env",
        ),
        (POLICY.replace("\"*\"", "-"), "a lone - within brackets needs quotes"),
        (POLICY.replace("cloud", "'cloud'# ours"), "a comment needs a space before its #"),
        ("# Nothing yet".into(), "it is empty"),
    ] {
        assert_says(&ExecPolicy::parse(text.as_bytes()).unwrap_err(), Reason::InvalidInput, words);
    }
}

#[tokio::test]
async fn a_plugin_that_the_policy_lists_runs() {
    let admin = local(PAGED).await.kubeconfig().clone();
    let plugin = Plugin::issuing(json!({"token": admin.token()}));
    let rule = json!({"command": "sh", "args": plugin.user()["exec"]["args"], "servers": [admin.server()]});
    let connection =
        read(&admin.with_user(plugin.user()), &policy(&json!({"plugins": [rule]}).to_string()));
    assert_eq!(username(&connection.unwrap().client()).await.unwrap(), "admin");
}

/// The policy has every field of release 0.1.0. Later ones must open it, so never edit it.
#[test]
fn a_stored_exec_policy_allows_and_refuses_what_it_did() {
    const YAML: &str = r#"
plugins:
- command: cloud
  args: [token, --cluster, "*"]
  env: [PROFILE]
  servers: ["https://*.clusters.test"]
  proxies: ["http://proxy.test:3128"]
- command: other
  servers:
  - https://gateway.test:8443/clusters/*
"#;
    const JSON: &str = r#"{"plugins": [{
        "command": "cloud", "args": ["token", "--cluster", "*"], "env": ["PROFILE"],
        "servers": ["https://*.clusters.test"], "proxies": ["http://proxy.test:3128"]
    }]}"#;
    let with_variable = |name| with_plugin("env", json!([{"name": name, "value": "eu"}]));
    let through = |proxy| with_variable("PROFILE").with_cluster_field("proxy-url", proxy);
    for trust in [YAML, JSON].map(policy) {
        read(&through("http://proxy.test:3128"), &trust).unwrap();
        for refused in [
            through("http://other.test:3128"),
            with_variable("PATH"),
            with_plugin("args", json!(["token", "--cluster", "--debug"])),
            with_plugin("command", json!("other")),
        ] {
            assert_eq!(read(&refused, &trust).unwrap_err().reason(), Reason::InvalidKubeconfig);
        }
    }
}
