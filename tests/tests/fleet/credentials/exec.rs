//! When exec plugins run, and what their failures say.

use std::time::{Duration, SystemTime};

use fleetwatch::Reason;
use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use testkit::{PAGED, eventually_eq, local};

use super::plugin::{Plugin, V1};
use crate::transport::{assert_says, connection, failure, username};

pub(super) fn in_seconds(seconds: u64) -> String {
    Timestamp::try_from(SystemTime::now() + Duration::from_secs(seconds))
        .expect("a time")
        .to_string()
}

#[tokio::test]
async fn a_plugin_runs_once_when_first_needed() {
    let admin = local(PAGED).await.kubeconfig().clone();
    let plugin =
        Plugin::issuing(json!({"token": admin.token(), "expirationTimestamp": in_seconds(3600)}));
    let client = connection(&admin.with_user(plugin.user())).client();
    assert_eq!(plugin.runs(), 0);
    for _ in 0..2 {
        try_join_all((0..10).map(|_| username(&client))).await.unwrap();
    }
    assert_eq!(plugin.runs(), 1);
}

#[tokio::test]
async fn a_token_is_renewed_when_it_expires_though_the_server_would_take_it() {
    let cluster = local(PAGED).await;
    let (admin, user) = (cluster.kubeconfig(), cluster.user().await);
    let plugin =
        Plugin::issuing(json!({"token": admin.token(), "expirationTimestamp": in_seconds(2)}));
    let client = connection(&admin.with_user(plugin.user())).client();
    assert_eq!(username(&client).await.unwrap(), "admin");
    plugin.issue(json!({"token": user.token()}));
    eventually_eq("the new token", user.name(), || async { username(&client).await.unwrap() })
        .await;
    assert_eq!(plugin.runs(), 2);
}

#[tokio::test]
async fn a_401_runs_the_plugin_again_and_the_request_succeeds() {
    let admin = local(PAGED).await.kubeconfig().clone();
    let plugin = Plugin::running("cat credential; cp next credential");
    plugin.issue(json!({"token": admin.token()}));
    plugin.write("next", &plugin.read("credential"));
    plugin.issue(json!({"token": "revoked"}));
    let client = connection(&admin.with_user(plugin.user())).client();
    assert_eq!(try_join_all((0..10).map(|_| username(&client))).await.unwrap(), ["admin"; 10]);
    assert_eq!(plugin.runs(), 2);
}

#[tokio::test]
async fn a_plugin_that_keeps_failing_is_not_run_for_every_request() {
    let admin = local(PAGED).await.kubeconfig().clone();
    for plugin in [Plugin::running("exit 1"), Plugin::issuing(json!({"token": "revoked"}))] {
        let client = connection(&admin.with_user(plugin.user())).client();
        for _ in 0..30 {
            assert_eq!(username(&client).await.unwrap_err().reason(), Reason::Unauthorized);
        }
        assert!(plugin.runs() < 10, "{} runs", plugin.runs());
    }
}

#[tokio::test]
async fn a_plugins_failure_names_its_cause() {
    let admin = local(PAGED).await.kubeconfig().clone();
    for (commands, words) in [
        (
            "echo 'session expired; run `cloud login`' >&2; exit 3",
            "3): session expired; run `cloud login`",
        ),
        ("printf 'Password: ' >&2; read -r password || exit 1", "Password:"),
        ("echo Welcome", "is not an ExecCredential"),
        ("yes", "over the limit of 1 MiB"),
        (r#"echo '{"apiVersion": "v1", "status": {"token": "t"}}'"#, "did not answer in"),
        (r#"echo '{"status": {}}'"#, "neither a token nor a certificate"),
    ] {
        let plugin = Plugin::running(commands);
        assert_says(&failure(&admin.with_user(plugin.user())).await, Reason::Unauthorized, words);
    }
    let missing = json!({"exec": {"apiVersion": V1, "command": "no-such-plugin", "installHint": "Ask for it."}});
    assert_says(
        &failure(&admin.with_user(missing)).await,
        Reason::Unauthorized,
        "no-such-plugin was not found: Ask for it.",
    );
}

#[tokio::test]
async fn a_daemon_that_a_plugin_leaves_behind_does_not_hold_up_its_answer() {
    let admin = local(PAGED).await.kubeconfig().clone();
    // The daemon inherits both pipes, and ends with the plugin's folder.
    let plugin = Plugin::running("(while [ -e \"$0\" ]; do sleep 0.2; done) & cat credential");
    plugin.issue(json!({"token": admin.token()}));
    assert_eq!(
        username(&connection(&admin.with_user(plugin.user())).client()).await.unwrap(),
        "admin"
    );
}
