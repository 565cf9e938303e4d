//! The Go program, and what its informers have heard.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
    sync::mpsc::{Receiver, channel},
    thread,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use testkit::Process;

use super::NAMESPACE;

const KINDS: [&str; 3] = ["dynamic", "metadata", "typed"];

/// Each qualified name, with the step in which its object was last written.
pub(super) type Objects = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Line {
    informer: String,
    #[serde(rename = "type")]
    kind: Kind,
    name: String,
    step: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Put,
    Delete,
    List,
    Stream,
    Watch,
    Refused,
}

#[derive(Debug, Default)]
pub(super) struct Heard {
    pub(super) objects: Objects,
    pub(super) kinds: BTreeSet<Kind>,
}

pub(super) struct Informers {
    pub(super) streaming: bool,
    pub(super) heard: BTreeMap<String, Heard>,
    lines: Receiver<String>,
    process: Process,
}

impl Informers {
    pub(super) fn start(program: &Path, kubeconfig: &Path, streaming: bool) -> Result<Self> {
        let mut process = Process::spawn(program, |command| {
            command.arg("-kubeconfig").arg(kubeconfig);
            command.args(["-context", "fleet-qualified", "-namespace", NAMESPACE]);
            command.env("KUBE_FEATURE_WatchListClient", streaming.to_string());
            // client-go logs each of the failures that this test causes.
            command.stdout(Stdio::piped()).stderr(Stdio::null());
        })?;
        let output = BufReader::new(process.child().stdout.take().context("no output")?);
        let (sender, lines) = channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        let heard = KINDS.map(|kind| (kind.to_owned(), Heard::default())).into();
        Ok(Self { streaming, heard, lines, process })
    }

    /// Takes in the new lines. Fails on a delete of anything but the names in `gone`.
    pub(super) fn catch_up(&mut self, gone: &BTreeSet<String>) -> Result<()> {
        let status = self.process.child().try_wait()?;
        ensure!(status.is_none(), "the Go program has ended: {status:?}");
        for line in self.lines.try_iter() {
            let Line { informer, kind, name, step } = serde_json::from_str(&line)?;
            let heard = self.heard.get_mut(&informer).context("an unknown informer")?;
            heard.kinds.insert(kind);
            if kind == Kind::Put {
                heard.objects.insert(name, step);
            } else if kind == Kind::Delete {
                ensure!(
                    gone.contains(&name),
                    "the {informer} informer deleted {name}, which exists"
                );
                heard.objects.remove(&name);
            }
        }
        Ok(())
    }
}
