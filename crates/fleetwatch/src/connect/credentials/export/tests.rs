use serde_json::json;
use testkit::{Authority, Kubeconfig, Scratch};

use crate::{Connection, Trust};

fn read(kubeconfig: &Kubeconfig) -> Connection {
    Connection::from_kubeconfig(kubeconfig.text().as_bytes(), None, &Trust::local()).unwrap()
}

async fn reread(connection: &Connection, trust: &Trust) -> Connection {
    let text = connection.to_kubeconfig().await.unwrap();
    Connection::from_kubeconfig(text.as_bytes(), None, trust).unwrap()
}

fn base() -> Kubeconfig {
    Kubeconfig::new("eu", "https://eu.test:6443/prefix")
}

#[tokio::test]
async fn what_is_written_reads_back_the_same() {
    let plugin = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "command": "login", "args": ["--", "1", "no"],
        "env": [{"name": "PROFILE", "value": "a: b"}], "provideClusterInfo": true,
    });
    let extension = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"a": [1]}}]);
    for kubeconfig in [
        base(),
        base().with_token("123").with_namespace("shop").with_ca(&Authority::generate().pem()),
        base().with_identity(&Authority::generate().client("me", "us")),
        base().with_user(json!({"username": "me", "password": "a:b c"})),
        base().with_user(json!({
            "token": "t", "as": "you", "as-uid": "1", "as-groups": ["a", "b"],
            "as-user-extra": {"example.com/scope": ["x", "y"], "b": ["1"], "c": ["2"]},
        })),
        base().with_user(json!({"exec": plugin})).with_cluster_field("extensions", extension),
        base()
            .with_cluster_field("proxy-url", "socks5://me:p%40ss@proxy.test:1080")
            .with_cluster_field("tls-server-name", "kubernetes")
            .with_cluster_field("insecure-skip-tls-verify", true),
    ] {
        let connection = read(&kubeconfig);
        let again = reread(&connection, &Trust::local()).await;
        assert!(again == connection, "{}", kubeconfig.text());
        assert_eq!(again.namespace(), connection.namespace());
        assert_eq!(again.to_kubeconfig().await, connection.to_kubeconfig().await);
    }
}

#[tokio::test]
async fn files_are_inlined_and_a_key_beside_the_authority_stays_behind() {
    let (scratch, authority) = (Scratch::new().unwrap(), Authority::generate());
    let admin = authority.client("admin", "admins");
    let ca = scratch.write("ca", authority.pem() + &admin.key).unwrap();
    let pair = scratch.write("pair", admin.certificate.clone() + &admin.key).unwrap();
    let token = scratch.write("token", "secret\n").unwrap();
    let with_files = base().with_cluster_field("certificate-authority", json!(ca));
    let inline = base().with_ca(&authority.pem());

    let local =
        read(&with_files.with_user(json!({"client-certificate": pair, "client-key": pair})));
    assert_eq!(reread(&local, &Trust::untrusted()).await, read(&inline.with_identity(&admin)));
    let local = read(&with_files.with_user(json!({"tokenFile": token})));
    assert_eq!(reread(&local, &Trust::untrusted()).await, read(&inline.with_token("secret")));
}

#[test]
fn a_token_replaces_every_credential_and_a_server_replaces_the_proxy() {
    let admin = base().with_user(json!({"username": "me", "password": "p", "as": "you"}));
    let proxied = read(&admin.with_cluster_field("proxy-url", "http://proxy.test"));
    let altered = proxied.with_token("t").unwrap().with_server("https://inner.test").unwrap();
    assert_eq!(altered, read(&Kubeconfig::new("eu", "https://inner.test").with_token("t")));
}

#[test]
fn credentials_are_not_pointed_at_plain_http() {
    let plain = read(&Kubeconfig::new("eu", "http://eu.test"));
    assert!(plain.with_token("t").unwrap_err().message().contains("is not https"));
    for url in ["http://eu.test", "eu.test:6443", "https://me:hunter2@eu.test", ""] {
        let error = read(&base().with_token("t")).with_server(url).unwrap_err();
        assert!(!error.message().contains("hunter2"), "{error}");
    }
}
