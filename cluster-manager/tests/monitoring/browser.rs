//! Headless Chromium, driven through its DevTools pipe.

use std::{net::SocketAddr, process::Stdio};

use serde_json::{Value, json};
use testkit::{Scratch, within};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::Mutex,
};

/// Chromium reads descriptor 3 and writes 4. It exits when they close, so it cannot outlive us.
const LAUNCH: &str = r#"exec "$@" 3<&0 4>&1 </dev/null >chromium.log 2>&1"#;
const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// One open page.
pub(crate) struct Browser {
    pipe: Mutex<Pipe>,
    session: Option<Value>,
    _chromium: Child,
    profile: Scratch,
}

struct Pipe {
    commands: ChildStdin,
    answers: BufReader<ChildStdout>,
    sent: u64,
}

impl Browser {
    pub(crate) async fn open(address: SocketAddr) -> Self {
        let profile = Scratch::new().unwrap();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", LAUNCH, "sh"]).arg(testkit::tools::chromium().unwrap()).args(FLAGS);
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // Its sandbox refuses to run as root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.envs(["HOME", "TMPDIR"].map(|name| (name, profile.path())));
        command.current_dir(profile.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut chromium = command.kill_on_drop(true).spawn().unwrap();
        let commands = chromium.stdin.take().unwrap();
        let answers = BufReader::new(chromium.stdout.take().unwrap());
        let pipe = Mutex::new(Pipe { commands, answers, sent: 0 });
        let mut browser = Self { pipe, session: None, _chromium: chromium, profile };

        let target = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session =
            Some(browser.call("Target.attachToTarget", attach).await["sessionId"].take());
        browser.call("Page.navigate", json!({"url": format!("http://{address}/")})).await;
        browser
    }

    pub(crate) async fn call(&self, method: &str, params: Value) -> Value {
        let mut pipe = self.pipe.lock().await;
        pipe.sent += 1;
        let mut command = json!({"id": pipe.sent, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        pipe.commands.write_all(format!("{command}\0").as_bytes()).await.unwrap();
        loop {
            let mut message = Vec::new();
            within(method, pipe.answers.read_until(0, &mut message)).await.unwrap();
            let log = || std::fs::read_to_string(self.profile.path().join("chromium.log")).unwrap();
            assert_eq!(message.pop(), Some(0), "Chromium has ended:\n{}", log());
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == pipe.sent {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
        }
    }

    /// The value of a JavaScript expression, or what it threw.
    pub(crate) async fn evaluate(&self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true});
        let mut outcome = self.call("Runtime.evaluate", params).await;
        outcome.get("exceptionDetails").cloned().unwrap_or(outcome["result"]["value"].take())
    }

    /// The text of each element that `selector` matches.
    pub(crate) async fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll('{selector}')].map(e => e.textContent)");
        serde_json::from_value(self.evaluate(&all).await).unwrap()
    }

    /// Waits until an element that `selector` matches has `text` in it.
    pub(crate) async fn shows(&self, selector: &str, text: &str) {
        let found = |texts: &Vec<String>| texts.iter().any(|own| own.contains(text));
        testkit::eventually(&format!("{text:?} in {selector}"), || self.texts(selector), found)
            .await;
    }

    /// Replaces an input's text, as typing would.
    pub(crate) async fn type_into(&self, selector: &str, text: &str) {
        let input = format!("document.querySelector('{selector}')");
        self.evaluate(&format!("{input}.focus(); {input}.select()")).await;
        self.call("Input.insertText", json!({"text": text})).await;
    }
}
