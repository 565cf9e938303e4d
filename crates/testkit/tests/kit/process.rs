use std::{
    env,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::Stdio,
};

use testkit::{Process, Scratch, eventually_eq, within};

const VICTIM: &str = "TESTKIT_VICTIM";

/// The test runs itself as the victim. The victim's child and grandchild hold its stdout, which
/// therefore ends only when all three are dead.
#[tokio::test]
async fn children_and_folders_go_when_the_test_is_killed() {
    if env::var_os(VICTIM).is_some() {
        let scratch = Scratch::new().unwrap();
        let script = r#"sleep 600 & printf '\nfolder %s\n' "$0"; wait"#;
        let mut child =
            Process::spawn("sh", |sh| _ = sh.args(["-c", script]).arg(scratch.path())).unwrap();
        child.child().wait().unwrap();
        return;
    }
    let mut victim = Process::spawn(env::current_exe().unwrap(), |test| {
        test.args(["--exact", "process::children_and_folders_go_when_the_test_is_killed"]);
        test.env(VICTIM, "1").stdout(Stdio::piped());
    })
    .unwrap();
    let mut output = BufReader::new(victim.child().stdout.take().unwrap());
    let folder = (&mut output)
        .lines()
        .find_map(|line| Some(line.unwrap().strip_prefix("folder ")?.to_owned()));
    let folder = Path::new(folder.as_ref().unwrap());
    assert!(folder.is_dir());

    victim.child().kill().unwrap();
    let drained = tokio::task::spawn_blocking(move || output.read_to_end(&mut Vec::new()));
    within("the descendants to die", drained).await.unwrap().unwrap();
    eventually_eq("the folder to go", false, || async { folder.exists() }).await;
}
