//! Mistakes that `run` finds without a hub.

use testkit::Scratch;

use crate::program::Program;

#[tokio::test]
async fn malformed_arguments_are_bad_usage() {
    for (flag, value, complaint) in [
        ("--source", "members", "member-cluster"),
        ("--hub-namespace", "../x", "lower-case letters"),
        ("--source-namespace", "", "lower-case letters"),
        ("--secret-selector", "a in (", "--secret-selector"),
        ("--ocm-account", "a,b", "lower-case letters"),
        ("--allow-group", "apps/v1", "without a version"),
    ] {
        Program::new(["run", flag, value]).output().await.exited(2).said(complaint);
    }
}

#[tokio::test]
async fn a_missing_hub_and_broken_policy_files_are_named() {
    Program::new(["run"]).output().await.exited(1).said("--hub-kubeconfig");
    let scratch = Scratch::new().unwrap();
    let policy = scratch.write("policy.yaml", "plugins: [{command: aws}]").unwrap();
    let outcome = Program::new(["run"]).flag("--exec-policy", &policy).output().await;
    outcome.exited(1).said("policy.yaml").said("servers");
    let providers = Program::new(["run"]).flag("--clusterprofile-provider-file", policy);
    providers.output().await.exited(1).said("cannot use --clusterprofile-provider-file");
}

#[tokio::test]
async fn a_setting_of_a_source_that_is_not_read_is_refused() {
    for (flag, source) in
        [("--secret-selector", "secret"), ("--secret-key", "secret"), ("--ocm-account", "ocm")]
    {
        let outcome = Program::new(["run", flag, "a"]).output().await;
        outcome.exited(1).said(&format!("{flag} takes --source {source}"));
    }
}
