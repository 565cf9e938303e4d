//! What `join` and `leave` refuse, and that a refusal changes nothing.

use serde_json::json;
use testkit::{Port, Rule, STREAMING};

use super::fixture::Setting;
use crate::program::Program;

#[tokio::test]
async fn malformed_arguments_are_usage_errors() {
    let long = "a".repeat(64);
    for (args, message) in [
        (&["EU"][..], "a member's name"),
        (&["a..b"], "a member's name"),
        (&[&long], "a member's name"),
        (&["eu", "--label=region"], "KEY=VALUE"),
        (&["eu", "--label=a=b,c=d"], "KEY=VALUE"),
        (&["eu", "--label=a!=b"], "KEY=VALUE"),
        (&["eu", "--label=a=-"], "not a label value"),
        (&["eu", "--member-namespace=a/b"], "a namespace has"),
        (&["eu", "--use-credentials", "--allow-secrets"], "cannot be used with"),
        (&["eu", "--refresh", "--label=a=b"], "cannot be used with"),
        (&["eu", "--refresh", "--allow-secrets"], "cannot be used with"),
    ] {
        let program = Program::new(["join", "--member-kubeconfig=none"]).args(args);
        program.output().await.exited(2).said(message);
    }
}

#[tokio::test]
async fn what_can_be_foreseen_fails_before_the_first_write() {
    let setting = Setting::new().await;
    let join = |flag: &str| setting.joining(&setting.member).args([flag]).output();
    join("--member-namespace=absent").await.exited(1).said("has no namespace absent");
    join("--member-server=http://eu.test").await.exited(2).said("is not https");

    let bare = Program::new(["join", &setting.name, "--hub-namespace=absent"])
        .flag("--hub-kubeconfig", setting.hub.kubeconfig_path())
        .flag("--member-kubeconfig", setting.member.kubeconfig_path());
    bare.output().await.exited(1).said("the hub has no namespace absent");

    let onlooker = setting.hub.user().await;
    let _rights = onlooker.grant(Rule::read("*", "*")).await;
    let file = setting.files.write("onlooker", onlooker.kubeconfig().text()).unwrap();
    let powerless = Program::new(["join", &setting.name, "--hub-namespace", &setting.namespace])
        .flag("--hub-kubeconfig", file)
        .flag("--member-kubeconfig", setting.member.kubeconfig_path());
    powerless.output().await.exited(1).said("in the hub").said("forbidden");

    assert_eq!(setting.entry().await, None);
    assert_eq!(setting.made_in(&setting.member).await, [""; 0]);
}

#[tokio::test]
async fn objects_that_join_did_not_make_are_left_alone() {
    let setting = Setting::new().await;
    let name = format!("member-{}", setting.name);
    let metadata = json!({"name": name, "namespace": setting.namespace.name()});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    let secret = setting.hub.apply(secret).await;
    setting.joining(&setting.member).output().await.exited(1).said("join did not make it");
    setting.leave(&setting.member).output().await.exited(0);

    let mut entry = setting.reference();
    entry["spec"] = json!({"kubeconfigSecretRef": {"name": name}});
    let entry = setting.hub.apply(entry).await;
    for program in [setting.joining(&setting.member), setting.leave(&setting.member)] {
        program.output().await.exited(1).said("that join did not make");
    }
    assert_eq!(setting.hub.fetch(&secret).await, Some(secret));
    assert_eq!(setting.entry().await.as_ref(), Some(&entry));
    setting.hub.delete(&entry).await;
}

#[tokio::test]
async fn a_name_stays_with_its_cluster_whatever_the_address() {
    let (setting, other) = tokio::join!(Setting::new(), testkit::shared(STREAMING));
    setting.join(&[]).await;
    let before = setting.entry().await;
    setting.joining(&other).output().await.exited(1).said("is the name of another cluster");
    setting.leave(&other).output().await.exited(1).said("nothing was removed");
    let port = Port::reserve().unwrap();
    let dead = setting.member.kubeconfig().via(port.address());
    let dead = setting.files.write("dead", dead.text()).unwrap();
    let leave = setting.program("leave").flag("--member-kubeconfig", dead);
    leave.output().await.exited(1).said("if the member is gone");
    let elsewhere = Program::new(["leave", &setting.name, "--hub-namespace=default"]);
    let elsewhere = elsewhere.flag("--hub-kubeconfig", setting.hub.kubeconfig_path());
    elsewhere.output().await.exited(1).said("was joined with --hub-namespace");
    assert_eq!(setting.entry().await, before);
    assert_eq!(setting.made_in(&other).await, [""; 0]);

    let (_relay, moved) = setting.member.relay();
    let file = setting.files.write("moved", moved.text()).unwrap();
    let join = setting.program("join").flag("--member-kubeconfig", file).args(["--no-wait"]);
    join.output().await.exited(0);
    assert_eq!(setting.stored().await.0["clusters"][0]["cluster"]["server"], moved.server());

    let twin = Setting::new().await;
    twin.join(&["--dry-run"]).await.said(&format!("has this cluster as {} too", setting.name));
    setting.leave(&setting.member).output().await.exited(0);
}

#[tokio::test]
async fn a_member_that_is_not_ready_fails_the_join_with_the_cause() {
    let setting = Setting::new().await;
    let join = || setting.joining(&setting.member).args(["--use-credentials"]);
    let report = async |generation: i64, status: &str, reason: &str| {
        let ready = json!({
            "type": "Ready", "status": status, "reason": reason, "message": "as reported",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let status = json!({"observedGeneration": generation, "conditions": [ready]});
        setting.hub.patch_status(&setting.reference(), status).await;
    };
    setting.join(&["--use-credentials"]).await;
    report(0, "True", "Ready").await;
    join().args(["--timeout=1s"]).output().await.exited(1).said("check that cluster-manager runs");
    report(1, "False", "Unreachable").await;
    let failed = join().args(["--timeout=5s"]).output().await.exited(1);
    failed.said("Unreachable: as reported").said("--member-server");

    let waiting = join().spawn();
    waiting.logged(&["waiting for the hub"]).await;
    report(1, "True", "Ready").await;
    assert!(waiting.wait().await.exited(0).stdout.contains("is joined and Ready"));
    setting.leave(&setting.member).output().await.exited(0);
}
