//! Runs kubectl as a person would, and shows each command with its output.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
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

/// What a person types in the folder, to get the demo's kubectl and `cluster-manager`.
pub(super) const SET_PATH: &str = r#"export PATH="$PWD/bin:$PATH""#;

/// A folder of kubeconfigs, each named after its cluster, with the programs in `bin`.
pub(super) struct Shell {
    folder: PathBuf,
}

impl Shell {
    pub(super) fn new(kubectl: &Path, manager: &Path, folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder)?;
        let bin = folder.join("bin");
        fs::create_dir(&bin).with_context(|| format!("cannot make {}", bin.display()))?;
        for (name, program) in [("kubectl", kubectl), ("cluster-manager", manager)] {
            symlink(std::path::absolute(program)?, bin.join(name))
                .with_context(|| format!("cannot link {name} into {}", bin.display()))?;
        }
        Ok(Self { folder })
    }

    /// Runs a command line, and returns how it ended and what it printed on either output.
    pub(super) async fn script(&self, line: &str) -> Result<(ExitStatus, String)> {
        let mut shell = self.command("/bin/sh");
        shell.arg("-c").arg(format!("{SET_PATH}; exec 2>&1; {line}")).stdin(Stdio::null());
        let output = shell.output().await.context("cannot run a shell")?;
        Ok((output.status, String::from_utf8_lossy(&output.stdout).into_owned()))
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
        let mut command = self.command(self.folder.join("bin/kubectl"));
        command.args(["--kubeconfig", cluster]).args(args.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.spawn().context("cannot run kubectl")
    }

    /// A command that reads and writes none of the user's own settings.
    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("KUBECACHEDIR", self.folder.join(".cache")).env("KUBERC", "off");
        command.env("KUBECONFIG", "/dev/null").current_dir(&self.folder).kill_on_drop(true);
        command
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
