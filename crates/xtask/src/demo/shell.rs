//! Runs kubectl as a person would, and shows each command with its output.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

/// Unlike `println!`, it does not panic once the reader has gone.
pub(super) fn say(text: &str) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("cannot write to standard output")
}

pub(super) fn heading(text: &str) -> Result<()> {
    say(&format!("\n==> {text}"))
}

/// `text` as one word for a shell.
pub(super) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// kubectl in a folder of kubeconfigs, each named after its cluster.
pub(super) struct Shell {
    kubectl: PathBuf,
    folder: PathBuf,
}

impl Shell {
    pub(super) fn new(kubectl: &Path, folder: &Path) -> Self {
        let kubectl = std::path::absolute(kubectl).unwrap_or_else(|_| kubectl.to_owned());
        Self { kubectl, folder: folder.to_owned() }
    }

    /// Runs kubectl to its end, requires success, and returns what it printed.
    pub(super) async fn kubectl(&self, cluster: &str, args: &str) -> Result<String> {
        finish(self.start(cluster, args)?, "").await
    }

    /// Applies a manifest, for which `source` stands on the screen.
    pub(super) async fn apply(&self, cluster: &str, source: &str, manifest: &str) -> Result<()> {
        say(&format!("$ {source} | kubectl --kubeconfig {cluster} apply -f -"))?;
        finish(self.spawn(cluster, "apply -f -")?, manifest).await.map(drop)
    }

    /// Starts kubectl, and leaves its output to the caller. It is killed when dropped.
    pub(super) fn start(&self, cluster: &str, args: &str) -> Result<Child> {
        say(&format!("$ kubectl --kubeconfig {cluster} {args}"))?;
        self.spawn(cluster, args)
    }

    fn spawn(&self, cluster: &str, args: &str) -> Result<Child> {
        let mut command = Command::new(&self.kubectl);
        command.args(["--kubeconfig", cluster]).args(args.split(' ')).current_dir(&self.folder);
        command.env("KUBECACHEDIR", self.folder.join(".cache")).env("KUBERC", "off");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        command.spawn().context("cannot run kubectl")
    }
}

async fn finish(mut kubectl: Child, input: &str) -> Result<String> {
    if let Some(mut stdin) = kubectl.stdin.take() {
        stdin.write_all(input.as_bytes()).await?;
    }
    let output = kubectl.wait_with_output().await?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    say(text.trim_end())?;
    ensure!(output.status.success(), "kubectl ended with {}", output.status);
    Ok(text)
}
