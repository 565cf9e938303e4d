//! Child processes that cannot outlive this one.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdin, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tokio::time::{Instant, sleep, timeout};

/// The program replaces the shell, so it stays our direct child. The watchdog left behind reads a pipe,
/// which the kernel closes however we die. It kills its own process group: an id that cannot have been reused.
const WATCHDOG: &str =
    r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;

/// Servers start in seconds, but not when dozens start together on two cores.
const STARTUP: Duration = Duration::from_secs(300);

/// A child that is killed, with its descendants, when this is dropped or this process dies, even of SIGKILL.
#[derive(Debug)]
pub struct Process {
    child: Child,
    _lifeline: Option<ChildStdin>,
}

impl Process {
    /// Starts `program`. `configure` may set its arguments, environment and output, but not its input.
    pub fn spawn(program: impl AsRef<OsStr>, configure: impl FnOnce(&mut Command)) -> Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHDOG, "testkit"]).arg(&program);
        configure(&mut command);
        let spawned = command.stdin(Stdio::piped()).process_group(0).spawn();
        let mut child =
            spawned.with_context(|| format!("cannot start {}", program.as_ref().display()))?;
        Ok(Self { _lifeline: child.stdin.take(), child })
    }

    /// The child, for its id, output and exit status.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Sends a signal to the child alone.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Starts a server that writes to `log`, and waits until `ready` succeeds.
pub(crate) async fn start_server<F: Future<Output = Result<()>>>(
    program: &Path,
    args: &[String],
    log: PathBuf,
    ready: impl Fn() -> F,
) -> Result<Process> {
    let output = File::create(&log)?;
    let errors = output.try_clone()?;
    let mut process = Process::spawn(program, |command| {
        // etcd takes any ETCD_* variable for a flag, and Go clients obey proxy variables.
        command.args(args).env_clear().env("PATH", "/usr/bin:/bin").stdout(output).stderr(errors);
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
    })?;
    let deadline = Instant::now() + STARTUP;
    loop {
        let Err(cause) =
            timeout(Duration::from_secs(20), ready()).await.unwrap_or_else(|late| Err(late.into()))
        else {
            return Ok(process);
        };
        if let Some(status) = process.child.try_wait()? {
            bail!("{} ended with {status}. Its log ends:\n{}", program.display(), tail(&log));
        }
        if Instant::now() > deadline {
            bail!(
                "{} did not become ready: {cause:#}. Its log ends:\n{}",
                program.display(),
                tail(&log)
            );
        }
        sleep(Duration::from_millis(150)).await;
    }
}

fn tail(log: &Path) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4096)..]).into_owned()
}
