//! The tutorial for authors: its Rust is the example's, and its commands work.

use std::{env, fs::File, path::Path, process::Command};

use testkit::{ControlPlane, Port, Process, STREAMING, Scratch};

const PAGE: &str = include_str!("../../../docs/start/authors.md");
const SOURCES: [&str; 3] = [
    include_str!("../../src/placement.rs"),
    include_str!("../../src/placement/tests.rs"),
    include_str!("../../src/bin/placement.rs"),
];

fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = PAGE.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)).collect()
}

#[test]
fn its_rust_is_taken_from_the_example() {
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let sources = SOURCES.map(words);
    assert!(blocks("rust").len() > 5);
    for block in blocks("rust") {
        assert!(
            sources.iter().any(|source| source.contains(&words(block))),
            "the example lacks{block}"
        );
    }
}

#[tokio::test]
async fn its_commands_place_and_remove_a_workload() {
    let (hub, member) = tokio::join!(ControlPlane::start(), testkit::local(STREAMING));
    let (scratch, port) = (Scratch::new().unwrap(), Port::reserve().unwrap());
    scratch.write("eu-1.yaml", member.kubeconfig().text()).unwrap();
    let [_tests, set_up, try_out] = blocks("sh")[..] else { panic!("the page has other commands") };
    let set_up =
        set_up.replace("cargo run --quiet --bin placement --", env!("CARGO_BIN_EXE_placement"));
    let set_up = set_up.replace("127.0.0.1:8081", &port.address().to_string());
    let script = format!("{} &\n{try_out}", set_up.trim_end());

    let kubectl = hub.kubectl().command();
    let tools = Path::new(kubectl.as_std().get_program()).parent().unwrap().to_owned();
    let path =
        env::join_paths([tools].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())))
            .unwrap();
    let log = File::create(scratch.path().join("log")).unwrap();
    let configure = |shell: &mut Command| {
        shell
            .args(["-ec", &script])
            .current_dir(scratch.path())
            .env("PATH", path)
            .env("HOME", scratch.path());
        shell.env("KUBECONFIG", hub.kubeconfig_path()).stdout(log.try_clone().unwrap()).stderr(log);
    };
    let mut shell = Process::spawn("sh", configure).unwrap();
    let ended = || std::future::ready(shell.child().try_wait().unwrap());
    let status = testkit::eventually_some("the commands to end", ended).await;
    let output = std::fs::read_to_string(scratch.path().join("log")).unwrap();
    assert!(status.success() && output.contains("placement-member-eu-1-"), "{output}");
}
