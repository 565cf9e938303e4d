//! Running kubectl apart from the user's own configuration and caches.

use std::{
    ffi::OsStr,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use tokio::{io::AsyncWriteExt, process::Command};

use crate::{Scratch, eventually_eq, tools::Binaries, within};

/// kubectl with one kubeconfig, and a discovery cache of its own.
#[derive(Clone, Debug)]
pub struct Kubectl {
    program: PathBuf,
    kubeconfig: PathBuf,
    home: Arc<Scratch>,
}

/// How a run of kubectl ended.
#[derive(Clone, Debug)]
pub struct KubectlOutput {
    /// Its exit status.
    pub status: ExitStatus,
    /// What it printed.
    pub stdout: String,
    /// Its errors and warnings.
    pub stderr: String,
}

impl Kubectl {
    /// kubectl for any kubeconfig, or for a list of them as in `KUBECONFIG`.
    pub fn new(kubeconfig: impl Into<PathBuf>) -> Self {
        let program = Binaries::find().unwrap_or_else(|error| panic!("{error:#}")).kubectl;
        Self::at(
            program,
            kubeconfig.into(),
            Arc::new(Scratch::new().expect("make a folder for kubectl")),
        )
    }

    pub(super) fn at(program: PathBuf, kubeconfig: PathBuf, home: Arc<Scratch>) -> Self {
        Self { program, kubeconfig, home }
    }

    /// The command, to spawn as you like. The child is killed when dropped.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.home.path().join("cache"));
        command.env("KUBERC", "off").kill_on_drop(true);
        command
    }

    /// Runs it, requires success, and returns what it printed.
    pub async fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        self.run_with_input(args, "").await
    }

    /// As [`run`](Self::run), with text on its standard input.
    pub async fn run_with_input(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: &str,
    ) -> String {
        let args: Vec<_> = args.into_iter().map(|arg| arg.as_ref().to_owned()).collect();
        let output = self.output_with_input(&args, input).await;
        assert!(
            output.status.success(),
            "kubectl {args:?} ended with {}: {}",
            output.status,
            output.stderr
        );
        output.stdout
    }

    /// Waits until the server gives these answers to `kubectl auth can-i`, as for `list pods -A`.
    pub async fn has_rights(&self, allowed: &[&str], denied: &[&str]) {
        for (questions, expected) in [(allowed, "yes"), (denied, "no")] {
            for question in questions {
                let ask = || async {
                    let args = ["auth", "can-i"].into_iter().chain(question.split(' '));
                    self.output(args).await.stdout.trim().to_owned()
                };
                eventually_eq(question, expected, ask).await;
            }
        }
    }

    /// Runs it, whether it succeeds or not.
    pub async fn output(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> KubectlOutput {
        self.output_with_input(args, "").await
    }

    /// As [`output`](Self::output), with text on its standard input.
    pub async fn output_with_input(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: &str,
    ) -> KubectlOutput {
        let mut command = self.command();
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("start kubectl");
        let mut stdin = child.stdin.take().expect("stdin is piped");
        // kubectl may exit without reading; its status then says why.
        let feed = async move { drop(stdin.write_all(input.as_bytes()).await) };
        let ((), output) =
            within("kubectl to exit", futures::future::join(feed, child.wait_with_output())).await;
        let output = output.expect("read kubectl's output");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        KubectlOutput {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}
