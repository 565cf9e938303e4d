//! Running the binary.
//!
//! It gets an empty environment and a home of its own, so it never reads the user's kubeconfig.
//! Pass `--listen 127.0.0.1:0` and `--admin-listen 127.0.0.1:0` to a command that serves.

use std::{
    ffi::{OsStr, OsString},
    io::{BufRead, BufReader, Read},
    process::Stdio,
    sync::Arc,
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use rustix::process::Signal;
use testkit::{Process, Scratch};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_cluster-manager");

/// A command line that has not been run yet.
#[derive(Debug, Default)]
pub(crate) struct Program {
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stdout: Option<Stdio>,
    stderr: Option<Stdio>,
    open_files: Option<usize>,
    terminal: Option<OsString>,
}

/// The running binary. It is killed when dropped, and shows its stderr if the test has failed.
#[derive(Debug)]
pub(crate) struct Running {
    process: Process,
    stdout: Capture,
    stderr: Capture,
    _home: Scratch,
}

/// What a finished run left.
#[derive(Debug)]
pub(crate) struct Outcome {
    /// `None` if a signal killed it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Program {
    pub(crate) fn new(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self::default().args(args)
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Adds a flag and its value.
    pub(crate) fn flag(self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        self.args([flag.as_ref(), value.as_ref()])
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Sends stdout there instead of capturing it.
    pub(crate) fn stdout(self, stdout: impl Into<Stdio>) -> Self {
        Self { stdout: Some(stdout.into()), ..self }
    }

    /// Sends stderr there instead of capturing it.
    pub(crate) fn stderr(self, stderr: impl Into<Stdio>) -> Self {
        Self { stderr: Some(stderr.into()), ..self }
    }

    /// Connects stdin and stderr to the terminal at this path.
    pub(crate) fn terminal(self, path: impl Into<OsString>) -> Self {
        Self { terminal: Some(path.into()), ..self }
    }

    /// Sets both the soft and the hard limit on its open files.
    pub(crate) fn open_files(self, limit: usize) -> Self {
        Self { open_files: Some(limit), ..self }
    }

    pub(crate) fn spawn(self) -> Running {
        let home = Scratch::new().unwrap();
        let limit = self.open_files.map(|limit| format!("ulimit -n {limit} && "));
        let redirect = self.terminal.as_ref().map_or("", |_| r#" <"$TERMINAL" 2>"$TERMINAL""#);
        let script = format!(r#"{}exec "$0" "$@"{redirect}"#, limit.unwrap_or_default());
        let mut process = Process::spawn("/bin/sh", |command| {
            command.args(["-c", &script, BINARY]);
            command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", home.path());
            command.envs(self.terminal.map(|path| ("TERMINAL", path)));
            command.envs(self.env).args(self.args).current_dir(home.path());
            command.stdout(self.stdout.unwrap_or_else(Stdio::piped));
            command.stderr(self.stderr.unwrap_or_else(Stdio::piped));
        })
        .unwrap();
        let stdout = Capture::of(process.child().stdout.take());
        let stderr = Capture::of(process.child().stderr.take());
        Running { process, stdout, stderr, _home: home }
    }

    /// Runs it to its end.
    pub(crate) async fn output(self) -> Outcome {
        self.spawn().wait().await
    }
}

impl Running {
    /// The whole lines printed so far.
    pub(crate) fn stdout(&self) -> String {
        self.stdout.text.lock().clone()
    }

    /// The whole lines logged so far.
    pub(crate) fn stderr(&self) -> String {
        self.stderr.text.lock().clone()
    }

    /// Waits for a line on stdout that has all of `parts`.
    pub(crate) async fn printed(&self, parts: &[&str]) -> String {
        self.stdout.line_with(parts).await
    }

    /// Waits for a line on stderr that has all of `parts`.
    pub(crate) async fn logged(&self, parts: &[&str]) -> String {
        self.stderr.line_with(parts).await
    }

    pub(crate) fn id(&mut self) -> u32 {
        self.process.child().id()
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        self.process.signal(signal).unwrap();
    }

    /// Sends SIGTERM, and waits for the end.
    pub(crate) async fn terminate(mut self) -> Outcome {
        self.signal(Signal::TERM);
        self.wait().await
    }

    pub(crate) async fn wait(mut self) -> Outcome {
        let status = testkit::eventually_some("the program to end", || {
            let drained = self.stdout.is_over() && self.stderr.is_over();
            std::future::ready(self.process.child().try_wait().unwrap().filter(|_| drained))
        })
        .await;
        Outcome { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("cluster-manager logged:\n{}", self.stderr());
        }
    }
}

impl Outcome {
    /// Requires this exit status.
    #[track_caller]
    pub(crate) fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Requires `text` on stderr.
    #[track_caller]
    pub(crate) fn said(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}:\n{}", self.stderr);
        self
    }
}

#[derive(Debug)]
struct Capture {
    text: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let text = Arc::<Mutex<String>>::default();
        let sink = Arc::clone(&text);
        let reader = thread::spawn(move || {
            let Some(mut pipe) = pipe.map(BufReader::new) else { return };
            let mut line = String::new();
            while pipe.read_line(&mut line).unwrap() > 0 {
                sink.lock().push_str(&line);
                line.clear();
            }
        });
        Self { text, reader }
    }

    fn is_over(&self) -> bool {
        self.reader.is_finished()
    }

    async fn line_with(&self, parts: &[&str]) -> String {
        testkit::eventually_ok(&format!("a line with {parts:?}"), || async {
            let (over, text) = (self.is_over(), self.text.lock().clone());
            let line = text.lines().find(|line| parts.iter().all(|part| line.contains(part)));
            assert!(line.is_some() || !over, "it ended without a line with {parts:?}:\n{text}");
            line.map(str::to_owned).ok_or(text)
        })
        .await
    }
}
