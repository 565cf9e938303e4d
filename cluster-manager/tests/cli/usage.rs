//! What needs no cluster: help, completions and mistakes in the arguments.

use std::{fs::File, io, process::Command};

use crate::program::Program;

#[tokio::test]
async fn an_unknown_command_is_bad_usage() {
    Program::new(["completion"]).output().await.exited(2).said("completions");
}

#[tokio::test]
async fn bash_accepts_its_completions() {
    let script = Program::new(["completions", "bash"]).output().await.exited(0).stdout;
    let scratch = testkit::Scratch::new().unwrap();
    let path = scratch.write("completions", script).unwrap();
    let check = r#"source "$1" && complete -p cluster-manager"#;
    let output = Command::new("bash").args(["-c", check, "bash"]).arg(path).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure() {
    let (_, writer) = io::pipe().unwrap();
    let outcome = Program::new(["completions", "zsh"]).stdout(writer).output().await.exited(0);
    assert_eq!(outcome.stderr, "");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_failure_is_reported_in_the_format_of_the_logs() {
    let to_full_disk = |format| {
        let full = File::options().write(true).open("/dev/full").unwrap();
        Program::new(["completions", "zsh", "--log-format", format]).stdout(full).output()
    };
    to_full_disk("text").await.exited(1).said("error: cannot write to standard output");
    let record: serde_json::Value =
        serde_json::from_str(&to_full_disk("json").await.exited(1).stderr).unwrap();
    assert_eq!(record["level"], "ERROR");
    assert!(record["message"].as_str().unwrap().starts_with("cannot write"));
}

#[tokio::test]
async fn each_malformed_argument_is_bad_usage_and_is_named() {
    let long = "a=b,".repeat(17_000) + "c";
    for (args, cause) in [
        (&["watch"][..], "RESOURCE"),
        (&["watch", "pods/web"], "not a resource name"),
        (&["watch", "pods,"], "not a resource name"),
        (&["watch", "pods", "-n", "Shop"], "lower-case"),
        (&["watch", "pods", "-n", "shop-"], "no dash at either end"),
        (&["watch", "pods", "-l", "a in b"], "--selector"),
        (&["watch", "pods", "-l", &long], "64 KiB"),
        (&["watch", "pods", "--field-selector", "a"], "--field-selector"),
        (&["watch", "pods", "--drop-field", "spec"], "--drop-field"),
        (&["watch", "pods", "--context", "[a"], "not a glob"),
        (&["watch", "pods", "--kubeconfig", "eu="], "NAME=FILE"),
        (&["watch", "pods", "--timeout", "30"], "such as 30s"),
        (&["watch", "pods", "--max-member-bytes", "lots"], "such as 512Mi"),
        (&["watch", "pods", "-o", "yaml"], "table, json, none"),
    ] {
        assert_eq!(Program::new(args).output().await.exited(2).said(cause).stdout, "");
    }
}

#[tokio::test]
async fn without_a_kubeconfig_it_says_where_it_looked() {
    let watch = || Program::new(["watch", "pods"]);
    watch().output().await.exited(1).said(".kube/config").said("--kubeconfig");
    watch().flag("--kubeconfig", "absent.yaml").output().await.exited(1).said("absent.yaml");
}
