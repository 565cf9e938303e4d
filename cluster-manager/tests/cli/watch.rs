//! `cluster-manager watch`.

use std::{
    io::{self, BufRead, BufReader},
    process::Stdio,
};

use rustix::process::Signal;
use serde_json::{Value, json};
use testkit::{Crd, Kubeconfig, Rule, Scratch};
use tokio::process::Command;

use crate::{
    members::Members,
    program::{BINARY, Program},
};

/// Where controllers run, they put a ConfigMap of their own in each namespace.
const OURS: &str = "--field-selector=metadata.name!=kube-root-ca.crt";

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn of_type(text: &str, kind: &str) -> Vec<Value> {
    lines(text).into_iter().filter(|line| line["type"] == kind).collect()
}

#[tokio::test]
async fn the_table_is_aligned_and_widens_under_a_new_header() {
    let members = Members::new().await;
    let ns = members.namespace.name();
    let watch = members.program(&["watch", "cm,serviceaccounts", OURS]).spawn();
    watch.logged(&["synced"]).await;
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount",
        "metadata": {"name": "robot", "namespace": ns}});
    members.eu.apply(account).await;
    watch.printed(&["ADDED", "robot"]).await;
    members.us.delete(&members.namespace.config_map("settings", "")).await;
    watch.printed(&["DELETED", "us-east"]).await;

    let table = watch.terminate().await.exited(0).stdout;
    let starts = |line: &str| -> Vec<usize> {
        let words = line.split_whitespace().take(5);
        words.map(|word| word.as_ptr().addr() - line.as_ptr().addr()).collect()
    };
    for block in table.split("\n\n") {
        let header = block.lines().next().unwrap();
        assert!(header.split_whitespace().eq([
            "EVENT",
            "CLUSTER",
            "RESOURCE",
            "NAMESPACE",
            "NAME"
        ]));
        assert!(block.lines().all(|row| starts(row) == starts(header)), "{table}");
    }
    let row = ["ADDED", "eu", "configmaps", ns, "settings"];
    assert!(table.lines().any(|line| line.split_whitespace().eq(row)), "{table}");
}

#[tokio::test]
async fn json_lines_follow_changes_and_members() {
    let members = Members::new().await;
    let watch = members.program(&["watch", "configmaps", OURS, "-o", "json"]).spawn();
    watch.logged(&["synced"]).await;
    let settings = members.eu.apply(members.namespace.config_map("settings", "new")).await;
    let line = lines(&watch.printed(&["MODIFIED"]).await).remove(0);
    assert_eq!((&line["cluster"], &line["resource"]), (&json!("eu"), &json!("configmaps")));
    assert_eq!(line["object"]["kind"], "ConfigMap");
    assert_eq!(line["object"]["data"], settings["data"]);
    assert_eq!(line["object"]["metadata"].get("managedFields"), None);

    members.leave("us-east");
    watch.printed(&[r#""type":"DELETED","cluster":"us-east""#, r#""cause":"Unwatched""#]).await;
    watch.printed(&[r#""type":"STATE","cluster":"us-east""#, r#""reason":"Stopped""#]).await;

    // The member that is still there is not reported gone at the stop.
    let printed = watch.terminate().await.exited(0).stdout;
    assert_eq!(of_type(&printed, "DELETED").len(), 1, "{printed}");
    let last = of_type(&printed, "STATE").into_iter().rfind(|line| line["cluster"] == "eu");
    let synced = json!({"type": "STATE", "cluster": "eu", "resource": "configmaps",
        "namespace": members.namespace.name(), "state": "Synced"});
    assert_eq!(last, Some(synced));
}

#[tokio::test]
async fn every_spelling_of_a_resource_prints_its_objects_once() {
    let members = Members::new().await;
    let args = ["watch", "CM,ConfigMap", "configmaps.v1.", OURS, "-ojson", "--until-synced"];
    let printed = members.program(&args).output().await.exited(0).stdout;
    assert_eq!(of_type(&printed, "ADDED").len(), 2, "{printed}");
    assert!(lines(&printed).iter().all(|line| line["resource"] == "configmaps"), "{printed}");
}

#[tokio::test]
async fn all_means_what_it_means_to_kubectl() {
    let members = Members::new().await;
    let args = ["watch", "all", "-ojson", "--until-synced"];
    let printed = members.program(&args).output().await.exited(0).stdout;
    let listing = ["api-resources", "--categories=all", "-oname"];
    let expected = members.eu.kubectl().run(listing).await;
    let synced = of_type(&printed, "STATE").into_iter().filter(|line| line["state"] == "Synced");
    let mut watched: Vec<_> = synced.filter(|line| line["cluster"] == "eu").collect();
    watched.retain(|line| expected.lines().any(|name| line["resource"] == name));
    assert_eq!(watched.len(), 10, "{printed}");
}

#[tokio::test]
async fn scope_flags_select_objects_and_their_parts() {
    let members = Members::new().await;
    members.eu.apply(members.namespace.pod("web", json!({"app": "web"}))).await;
    members.eu.apply(members.namespace.pod("db", json!({"app": "db"}))).await;
    let only = async |flags: &[&str]| {
        let watch = members.program(&["watch", "po", "-ojson", "--until-synced"]).args(flags);
        let mut added = of_type(&watch.output().await.exited(0).stdout, "ADDED");
        assert_eq!(added.len(), 1, "{added:?}");
        added.remove(0)["object"].take()
    };
    let web = only(&["-l", "app=web", "--drop-field", "/spec", "--keep-managed-fields"]).await;
    assert!(web["spec"].is_null() && web["status"].is_object(), "{web}");
    assert!(web["metadata"]["name"] == "web" && web["metadata"]["managedFields"].is_array());
    let db = only(&["--field-selector", "metadata.name=db", "--metadata-only"]).await;
    assert!(db["metadata"]["name"] == "db" && db["status"].is_null(), "{db}");
}

#[tokio::test]
async fn kubeconfigs_come_from_the_environment_or_under_a_name() {
    let members = Members::new().await;
    let (eu, us) = (members.eu.kubeconfig(), members.us.kubeconfig());
    let both = Kubeconfig::merge([&eu.named("prod-1"), &us.named("test-1")]);
    let both = members.scratch.write("both", both).unwrap();
    let clusters = async |flags: &[&str]| {
        let args =
            ["watch", "cm", OURS, "-ojson", "--until-synced", "-n", members.namespace.name()];
        let printed = Program::new(args).args(flags).env("KUBECONFIG", &both).output().await;
        let added = of_type(&printed.exited(0).stdout, "ADDED");
        let mut names: Vec<_> = added.iter().map(|line| line["cluster"].to_string()).collect();
        names.sort();
        names.join(" ").replace('"', "")
    };
    assert_eq!(clusters(&[]).await, "prod-1 test-1");
    assert_eq!(clusters(&["--context", "prod-*"]).await, "prod-1");
    let named = format!("lab={}", members.eu.kubeconfig_path().display());
    assert_eq!(clusters(&["--kubeconfig", &named]).await, "lab");
}

#[tokio::test]
async fn an_empty_directory_may_fill_and_a_clash_names_both_files() {
    let members = Members::new().await;
    members.leave("eu");
    members.leave("us-east");
    let watch = members.program(&["watch", "cm"]).spawn();
    watch.logged(&["holds no kubeconfig"]).await;
    members.join("eu", members.eu.kubeconfig());
    watch.printed(&["ADDED", "eu", "settings"]).await;
    members.directory.write("eu.conf", members.us.kubeconfig().text()).unwrap();
    watch.logged(&["eu.conf", "eu.yaml", "NAME=FILE"]).await;
}

#[tokio::test]
async fn an_unknown_resource_gets_a_suggestion() {
    let members = Members::new().await;
    let watch = members.program(&["watch", "deploymnets", "--until-synced"]);
    assert_eq!(watch.output().await.exited(1).said("did you mean deployments.apps?").stdout, "");
}

#[tokio::test]
async fn a_resource_that_is_installed_later_starts_by_itself() {
    let (members, group) = (Members::new().await, Crd::unique_group());
    let watch = members.program(&["watch", &format!("widgets.{group}")]).spawn();
    watch.logged(&["0 of 2 caches synced"]).await;
    let crd = members.eu.install_crd(Crd::widgets(&group)).await;
    members.eu.apply(crd.object(members.namespace.name(), "gear", json!({}))).await;
    watch.printed(&["ADDED", "gear"]).await;
}

#[tokio::test]
async fn a_dead_member_or_a_broken_file_makes_the_sync_partial() {
    let members = Members::new().await;
    let (relay, kubeconfig) = members.us.relay();
    relay.refuse();
    members.join("us-east", &kubeconfig);
    let sync = || members.program(&["watch", "cm", OURS, "--until-synced"]).output();
    let outcome = sync().await.exited(3).said("only 1 of 2").said("Unavailable (Unreachable)");
    assert!(outcome.stdout.contains("settings"), "{outcome:?}");

    members.directory.write("us-east.yaml", "contexts: [").unwrap();
    sync().await.exited(3).said("us-east.yaml");
}

#[tokio::test]
async fn a_member_past_its_limit_is_too_large() {
    let members = Members::new().await;
    let args = ["watch", "cm", "--until-synced", "--max-member-bytes", "10"];
    members.program(&args).output().await.exited(1).said("TooLarge");
}

#[tokio::test]
async fn a_silent_member_holds_up_no_rows_and_is_named_at_the_timeout() {
    let members = Members::new().await;
    let (relay, kubeconfig) = members.us.relay();
    relay.swallow();
    members.join("us-east", &kubeconfig);
    let mut watch = members.program(&["watch", "cm", "--until-synced"]).spawn();
    watch.printed(&["ADDED", "eu", "settings"]).await;
    watch.signal(Signal::INT);
    watch.wait().await.exited(3).said("us-east");

    members.leave("eu");
    let watch = members.program(&["watch", "cm", "--until-synced", "--timeout", "1s"]);
    watch.output().await.exited(1).said("us-east: cm").said("Syncing");
}

#[tokio::test]
async fn an_outage_is_logged_once_and_so_is_its_end() {
    let members = Members::new().await;
    let (relay, kubeconfig) = members.us.relay();
    members.join("us-east", &kubeconfig);
    let watch = members.program(&["watch", "cm,pods,svc", "-ojson", "--log-format=json"]).spawn();
    watch.logged(&["synced"]).await;
    relay.reset();
    let before = relay.total();
    watch.printed(&[r#""state":"Stale""#, r#""reason":"Unreachable""#]).await;
    testkit::eventually("retries", || async { relay.total() }, |total| *total > before + 2).await;
    relay.pass();
    watch.logged(&["ready again"]).await;

    let mut records = lines(&watch.terminate().await.exited(0).stderr);
    records.retain(|record| record["cluster"] == "us-east");
    let levels: Vec<_> = records.iter().map(|record| &record["level"]).collect();
    assert_eq!(levels, ["WARN", "INFO"], "{records:?}");
}

#[tokio::test]
async fn falling_back_to_one_namespace_is_said() {
    let members = Members::new().await;
    let (user, ns) = (members.eu.user().await, members.namespace.name());
    let _grant = user.grant(Rule::read("", "configmaps").within(ns)).await;
    let file = members.join("eu", &user.kubeconfig().with_namespace(ns));
    let sync = |output| {
        Program::new(["watch", "cm", "--until-synced", output]).flag("--kubeconfig", &file).output()
    };
    let state = of_type(&sync("-ojson").await.exited(0).stdout, "STATE").pop().unwrap();
    assert!(state["state"] == "Synced" && state["namespace"] == ns, "{state}");
    sync("-otable").await.exited(0).said(state["message"].as_str().unwrap());
}

#[tokio::test]
async fn a_members_text_cannot_drive_the_terminal() {
    let members = Members::new().await;
    // RBAC names may hold nearly anything.
    let name = "a\u{1b}[2J\u{9b}\u{202e}\nb";
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
        "metadata": {"name": name, "namespace": members.namespace.name()}});
    members.eu.create(role).await;
    let print = async |output| {
        let printed = members.program(&["watch", "roles", "--until-synced", output]).output().await;
        let printed = printed.exited(0).stdout;
        assert!(printed.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{printed:?}");
        printed
    };
    assert!(print("-otable").await.ends_with("a\\u001b[2J\\u009b\\u202e b\n"));
    assert_eq!(of_type(&print("-ojson").await, "ADDED")[0]["object"]["metadata"]["name"], name);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_quiet_watch_ends_when_its_reader_does() {
    let members = Members::new().await;
    let (reader, writer) = io::pipe().unwrap();
    let watch = members.program(&["watch", "cm"]).stdout(writer).spawn();
    watch.logged(&["synced"]).await;
    drop(reader);
    assert!(!watch.wait().await.exited(0).stderr.contains("error"));
}

#[tokio::test]
async fn a_signal_stops_a_watch_whose_pipe_is_full() {
    let members = Members::new().await;
    members.eu.apply(members.namespace.config_map("large", &"x".repeat(500_000))).await;
    let (reader, writer) = io::pipe().unwrap();
    let watch = members.program(&["watch", "cm", "-ojson"]).stdout(writer).spawn();
    let mut reader = BufReader::new(reader);
    let mut seen = Vec::new();
    while !seen.ends_with(b"xxxx") {
        assert_ne!(reader.read_until(b'x', &mut seen).unwrap(), 0);
    }
    watch.terminate().await.exited(0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_terminal_shows_who_holds_up_the_sync() {
    let members = Members::new().await;
    let (relay, kubeconfig) = members.us.relay();
    relay.swallow();
    let home = Scratch::new().unwrap();
    let file = members.join("slow", &kubeconfig.named("slow"));
    let command = r#"stty cols 100 rows 24; exec "$BINARY" watch cm --timeout 3s"#;
    let mut script = Command::new("script");
    script.args(["--quiet", "--command", command, "/dev/null"]).stdin(Stdio::null());
    script.env_clear().envs([("PATH", "/usr/bin:/bin"), ("TERM", "xterm"), ("BINARY", BINARY)]);
    script.env("HOME", home.path()).env("KUBECONFIG", file).kill_on_drop(true);
    let output = testkit::within("script", script.output()).await;
    let screen =
        String::from_utf8(output.expect("util-linux's `script` is needed").stdout).unwrap();
    assert!(screen.contains("waiting for slow"), "{screen:?}");
    let (_, last) = screen.rsplit_once("\x1b[2K").unwrap();
    assert!(last.starts_with("error: no cache synced"), "the progress is not erased: {last:?}");
}
