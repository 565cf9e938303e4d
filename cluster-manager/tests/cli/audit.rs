//! `--audit-log`.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};
use testkit::eventually;

use crate::{members::Members, output::full_pipe, server::Server};

const LOST_LINES: &str = "fleetwatch_audit_lost_lines_total";

fn records(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn each_request_and_each_refusal_is_appended_to_a_private_file_without_its_token() {
    let members = Members::new().await;
    let (file, ns) = (members.scratch.path().join("audit"), members.namespace.name());
    let path = format!("--raw=/clusters/eu/api/v1/namespaces/{ns}/configmaps/settings");
    for token in [None, Some("--token=hunter2")] {
        let server = Server::ready(members.serve("cm").flag("--audit-log", &file)).await;
        members.kubectl().output(["get", &path].into_iter().chain(token)).await;
        server.running.terminate().await.exited(0);
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    }

    let text = fs::read_to_string(&file).unwrap();
    assert!(!text.contains("hunter2") && !text.contains("resourceVersion"), "{text}");
    let fields = ["user", "verb", "view", "members", "resource", "namespace", "name", "status"];
    let brief = |record: &Value| json!(fields.map(|field| &record[field]));
    let expected = [(json!("fleetwatch"), 200), (Value::Null, 401)].map(|(user, status)| {
        json!([user, "get", "member", ["eu"], "configmaps", ns, "settings", status])
    });
    assert_eq!(Vec::from_iter(records(&text).iter().map(brief)), expected);
}

#[tokio::test]
async fn a_dash_is_stdout_where_a_clients_text_stays_text() {
    let members = Members::new().await;
    let server = Server::ready(members.serve("cm").flag("--audit-log", "-")).await;
    let path = "--raw=/api/v1/configmaps?fieldSelector=metadata.name%3Da%0A%C2%9B%E2%80%AE";
    members.kubectl().output(["get", path]).await;
    let stdout = server.running.terminate().await.exited(0).stdout;
    assert!(stdout.is_ascii(), "{stdout:?}");
    assert_eq!(records(&stdout)[0]["name"], "a\n\u{9b}\u{202e}");
}

#[tokio::test]
async fn a_log_that_no_one_reads_holds_up_neither_reads_nor_a_stop() {
    let (members, (_unread, stdout)) = (Members::new().await, full_pipe());
    let named_pipe = members.scratch.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&named_pipe).status().unwrap().success());
    let to_stdout = members.serve("cm").flag("--audit-log", "-").stdout(stdout);
    let to_named_pipe = members.serve("cm").flag("--audit-log", named_pipe);
    for (serve, is_full) in [(to_stdout, true), (to_named_pipe, false)] {
        let server = Server::ready(serve).await;
        assert!(members.kubectl().run(["get", "cm", "-A"]).await.contains("settings"));
        let log = server.running.terminate().await.exited(0).stderr;
        assert_eq!(log.contains("its last lines are lost"), is_full, "{log}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_costs_lines_which_are_counted_and_no_read() {
    let members = Members::new().await;
    let server = Server::ready(members.serve("cm").flag("--audit-log", "/dev/full")).await;
    for _ in 0..2 {
        members.kubectl().run(["get", "--raw=/api/v1/configmaps"]).await;
    }
    eventually("the losses", || server.metric(LOST_LINES), |lost| *lost == Some(2)).await;
    let log = server.running.terminate().await.exited(0).stderr;
    assert_eq!(log.matches("cannot write the audit log").count(), 1, "{log}");
}

#[tokio::test]
async fn a_log_that_cannot_be_opened_is_a_failure_at_the_start() {
    let members = Members::new().await;
    let serve = members.serve("cm").flag("--audit-log", "missing/audit");
    serve.output().await.exited(1).said("--audit-log missing/audit").said("No such file");
}
