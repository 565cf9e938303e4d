//! A child process with bounded output, which ends with the future that runs it.

use std::{
    io,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
};

const MAX_STDOUT_BYTES: usize = 1 << 20;
pub(super) const KEPT_STDERR_BYTES: usize = 4096;
/// How long output may trail the exit. A daemon that was left behind holds the pipes open for ever.
const GRACE: Duration = Duration::from_millis(500);

/// What a process has written so far. It outlives the run, to explain one that timed out.
#[derive(Default)]
pub(super) struct Output {
    pub(super) stdout: Vec<u8>,
    /// Only the beginning is kept. Cutting off the front could leave the end of a secret, which
    /// would not be recognised as one.
    pub(super) stderr: Vec<u8>,
}

pub(super) async fn run(mut command: Command, output: &mut Output) -> io::Result<ExitStatus> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // In a group of its own it cannot read from the terminal, and its children can be ended with it.
    #[cfg(unix)]
    command.process_group(0);
    let mut group =
        tokio::task::spawn_blocking(move || command.spawn().map(ProcessGroup)).await??;
    let (Some(stdout), Some(stderr)) = (group.0.stdout.take(), group.0.stderr.take()) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let answer = async {
        stdout.take(MAX_STDOUT_BYTES as u64 + 1).read_to_end(&mut output.stdout).await?;
        if output.stdout.len() > MAX_STDOUT_BYTES {
            return Err(io::Error::other("its output is over the limit of 1 MiB"));
        }
        Ok(())
    };
    let mut pipes =
        pin!(async { tokio::try_join!(answer, keep_beginning(stderr, &mut output.stderr)) });
    tokio::select! {
        read = &mut pipes => {
            read?;
            group.0.wait().await
        }
        status = group.0.wait() => {
            tokio::time::timeout(GRACE, pipes).await.ok().transpose()?;
            status
        }
    }
}

/// Reads to the end, so that the writer never blocks.
async fn keep_beginning(mut pipe: impl AsyncRead + Unpin, kept: &mut Vec<u8>) -> io::Result<u64> {
    (&mut pipe).take(KEPT_STDERR_BYTES as u64).read_to_end(kept).await?;
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await
}

/// Kills a process and its children when dropped, unless it has been waited for.
struct ProcessGroup(Child);

#[cfg(unix)]
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // A child has an id only until it is reaped, so the id cannot be another's yet.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // It fails only if the group is gone.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
