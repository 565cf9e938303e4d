//! When exec plugins run, and what their failures say.

use std::{
    fs,
    process::Command,
    time::{Duration, SystemTime},
};

use fleetwatch::{CacheState, ClusterRegistry, Member, Reason, Wait};
use fleetwatch_tests::{connection, quick};
use futures::future::try_join_all;
use http::Response;
use k8s_openapi::jiff::Timestamp;
use kube::client::Body;
use serde_json::json;
use testkit::{PAGED, eventually, eventually_eq, local, within};

use crate::{
    plugin::{Plugin, V1},
    transport::{assert_says, failure, front::Front, username},
    witness::{config_maps, reaches},
};

fn in_seconds(seconds: u64) -> String {
    Timestamp::try_from(SystemTime::now() + Duration::from_secs(seconds))
        .expect("a time")
        .to_string()
}

#[tokio::test]
async fn a_plugin_runs_once_when_first_needed() {
    let admin = local(PAGED).await.kubeconfig().clone();
    // The last two are how plugins say that a token never expires.
    for expiry in [&*in_seconds(3600), "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"] {
        let plugin =
            Plugin::issuing(json!({"token": admin.token(), "expirationTimestamp": expiry}));
        let client = connection(&admin.with_user(plugin.user())).client();
        assert_eq!(plugin.runs(), 0);
        for _ in 0..2 {
            try_join_all((0..10).map(|_| username(&client))).await.unwrap();
        }
        assert_eq!(plugin.runs(), 1, "{expiry}");
    }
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

#[tokio::test]
async fn members_with_the_same_plugin_share_one_run() {
    let cluster = local(PAGED).await;
    let (admin, namespace) = (cluster.kubeconfig(), cluster.namespace().await);
    let (registry, plugin) =
        (ClusterRegistry::new(quick()), Plugin::issuing(json!({"token": admin.token()})));
    for name in ["a", "b", "c"] {
        registry.insert(Member::new(name, connection(&admin.with_user(plugin.user()))));
    }
    let report =
        within("the sync", config_maps(&registry, &namespace).wait_synced(Wait::synced())).await;
    assert_eq!(report.caches().len(), 3);
    assert_eq!(plugin.runs(), 1);
}

#[tokio::test]
async fn one_members_401_does_not_take_a_shared_token_from_another() {
    let admin = local(PAGED).await.kubeconfig().clone();
    let plugin = Plugin::running("cat credential && rm credential");
    plugin.issue(json!({"token": admin.token()}));
    let (registry, healthy) = (ClusterRegistry::new(quick()), admin.with_user(plugin.user()));
    registry.insert(Member::new("healthy", connection(&healthy)));
    let client = registry.get("healthy").unwrap().client();
    assert_eq!(username(&client).await.unwrap(), "admin");

    let refuse = |_| async { Response::builder().status(401).body(Body::empty()).unwrap() };
    let front = Front::start(&["h2"], refuse).await;
    registry
        .insert(Member::new("sick", connection(&healthy.via(front.address).with_ca(&front.ca))));
    eventually("the plugin to run again", || async { plugin.runs() }, |runs| *runs > 1).await;
    assert_eq!(username(&client).await.unwrap(), "admin");
}

/// The runtime has one thread, so a plugin that blocked it would stop everything.
#[tokio::test]
async fn plugins_that_hang_start_a_few_at_a_time_and_hold_up_no_other_command_or_login() {
    const HANGING: usize = 100;
    let cluster = local(PAGED).await;
    let (admin, namespace) = (cluster.kubeconfig(), cluster.namespace().await);
    let (registry, hanging) = (ClusterRegistry::new(quick()), Plugin::running("exec sleep 600"));
    for index in 0..HANGING {
        let mut user = hanging.user();
        user["exec"]["args"].as_array_mut().unwrap().push(json!(index.to_string()));
        registry
            .insert(Member::new(format!("hanging-{index}"), connection(&admin.with_user(user))));
    }
    let informer = config_maps(&registry, &namespace);
    eventually("the first plugins", || async { hanging.runs() }, |runs| *runs > 0).await;

    let healthy = Plugin::issuing(json!({"token": admin.token()}));
    for (field, value) in
        [("command", json!("/bin/sh")), ("env", json!([{"name": "PROFILE", "value": "other"}]))]
    {
        let mut user = healthy.user();
        user["exec"][field] = value;
        registry.insert(Member::new(field, connection(&admin.with_user(user))));
    }
    eventually("the healthy plugins", || async { healthy.runs() }, |runs| *runs >= 2).await;
    assert!(hanging.runs() < HANGING, "all the others went first");
    for member in ["command", "env"] {
        reaches(&informer, member, CacheState::Synced).await;
    }

    within("the registry to stop", registry.stop()).await;
    eventually_eq("the plugins to end", 0, || async { alive(&hanging.read("runs")) }).await;
}

#[tokio::test]
async fn a_plugin_that_waits_for_a_login_is_killed_with_its_children_and_tried_again() {
    let cluster = local(PAGED).await;
    let (admin, namespace) = (cluster.kubeconfig(), cluster.namespace().await);
    let plugin = Plugin::running(
        "cat credential 2>&- && exit; echo 'Open the browser' >&2; sleep 600 & echo $! >> children; wait",
    );
    let registry = ClusterRegistry::new(quick().exec_timeout(Duration::from_secs(1)));
    registry.insert(Member::new("eu", connection(&admin.with_user(plugin.user()))));
    let informer = config_maps(&registry, &namespace);
    let error = reaches(&informer, "eu", CacheState::Unavailable).await.unwrap();
    assert_says(&error, Reason::Unauthorized, "log in with kubectl first: Open the browser");

    plugin.issue(json!({"token": admin.token()}));
    reaches(&informer, "eu", CacheState::Synced).await;
    assert_ne!(plugin.read("children"), "");
    eventually_eq("the children to end", 0, || async { alive(&plugin.read("children")) }).await;
}

/// How many of these processes still run. An orphan that nobody has reaped does not.
fn alive(ids: &str) -> usize {
    let runs = |id: &&str| {
        if cfg!(target_os = "linux") {
            fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
        } else {
            Command::new("kill").args(["-0", id]).output().expect("run kill").status.success()
        }
    };
    ids.lines().filter(runs).count()
}
