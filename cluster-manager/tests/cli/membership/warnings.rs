//! A repeated `join` that would widen rights or drop something.

use std::{ffi::OsString, fs::File, io::Write, os::unix::ffi::OsStringExt};

use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use super::fixture::Setting;
use crate::program::{Outcome, Program};

/// Runs `program` on a terminal at which this has been typed.
async fn on_a_terminal(program: Program, typed: &str) -> Outcome {
    let keyboard = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&keyboard).and_then(|()| pty::unlockpt(&keyboard)).unwrap();
    let path = OsString::from_vec(pty::ptsname(&keyboard, []).unwrap().into_bytes());
    let mut keyboard = File::from(keyboard);
    keyboard.write_all(typed.as_bytes()).unwrap();
    // The terminal has to be read, or else the program would stop once it is full.
    let mut screen = keyboard.try_clone().unwrap();
    let _open =
        rustix::fs::open(&path, rustix::fs::OFlags::NOCTTY, rustix::fs::Mode::empty()).unwrap();
    std::thread::spawn(move || std::io::copy(&mut screen, &mut std::io::sink()));
    program.terminal(path).output().await
}

/// Other tests join the same cluster under other names, which is a warning of its own.
fn warnings(outcome: &Outcome) -> Vec<&str> {
    let all = outcome.stderr.lines().filter_map(|line| line.strip_prefix("warning: "));
    all.filter(|warning| !warning.starts_with("the hub has this cluster as")).collect()
}

#[tokio::test]
async fn a_script_is_warned_of_wider_rights_and_dropped_labels_and_goes_on() {
    let setting = Setting::new().await;
    let server = "--member-server=https://inner.test:6443";
    let flags = ["--member-namespace=default", "--label=region=eu", server];
    assert_eq!(warnings(&setting.join(&flags).await), [""; 0]);
    // A join does not drop a label that someone else has set.
    setting.hub.patch(&setting.reference(), json!({"metadata": {"labels": {"tier": "a"}}})).await;
    assert_eq!(warnings(&setting.join(&flags).await), [""; 0]);

    let expected = [
        "this lets the hub read the whole cluster; so far it reads only the namespace default",
        "this lets the hub read Secrets",
        "this drops the address https://inner.test:6443, at which the hub reaches the member",
        "this drops labels that WatchTargets may select by: region=eu",
        "to renew only the roles, use join --refresh instead",
    ];
    assert_eq!(warnings(&setting.join(&["--allow-secrets", "--dry-run"]).await), expected);
    assert_eq!(warnings(&setting.join(&["--allow-secrets"]).await), expected);
    assert_eq!(setting.entry().await.unwrap()["metadata"]["labels"], json!({"tier": "a"}));
    setting.stored().await.1.has_rights(&["list secrets -A"], &[]).await;

    assert_eq!(warnings(&setting.join(&["--member-namespace=default"]).await), [""; 0]);
    setting.join(&["--use-credentials"]).await.said("your own credentials").said("whole cluster");
    // The account is still confined, though the hub has forgotten it.
    setting.program("leave").output().await.exited(0);
    setting.join(&[]).await.said("the whole cluster");
    setting.leave(&setting.member).output().await.exited(0);
}

#[tokio::test]
async fn a_person_at_a_terminal_is_asked_first() {
    let setting = Setting::new().await;
    let join = || setting.joining(&setting.member).args(["--no-wait"]);
    let confined = ["--member-namespace=default", "--label=region=eu"];
    on_a_terminal(join().args(confined), "n\n").await.exited(0);
    let (before, (_, account)) = (setting.entry().await, setting.stored().await);

    // The last is the end of the input.
    for refusal in ["n\n", "\n", "\x04"] {
        on_a_terminal(join(), refusal).await.exited(1);
    }
    assert_eq!(setting.entry().await, before);
    account.has_rights(&["list pods -n default"], &["list pods -A"]).await;

    on_a_terminal(join(), "y\n").await.exited(0);
    assert_eq!(setting.entry().await.unwrap()["metadata"]["labels"], Value::Null);
    on_a_terminal(join().args(["--allow-secrets", "--yes"]), "n\n").await.exited(0);
    account.has_rights(&["list secrets -A"], &[]).await;
    setting.leave(&setting.member).output().await.exited(0);
}
