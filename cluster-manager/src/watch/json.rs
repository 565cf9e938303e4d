//! One JSON object a line, for programs.

use std::collections::HashMap;

use anyhow::Result;
use fleetwatch::{CacheId, CacheState, CacheStatus, DeleteCause, Event, Object, Reason};
use serde::Serialize;

use crate::terminal::escape_controls;

#[derive(Debug, Default)]
pub(super) struct Lines {
    /// The cache that last spoke under each name that a reader can tell apart.
    speakers: HashMap<Name, CacheId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
struct Name {
    cluster: String,
    resource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "STATE")]
struct State<'a> {
    #[serde(flatten)]
    name: &'a Name,
    state: CacheState,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
}

/// All of a change but its object, which is JSON already.
#[derive(Serialize)]
struct Change<'a> {
    r#type: &'static str,
    cluster: &'a str,
    resource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<DeleteCause>,
}

impl Lines {
    pub(super) fn line(&mut self, event: &Event, out: &mut String) -> Result<()> {
        match event {
            Event::Added(object) => change("ADDED", object, None, out),
            Event::Updated { new, .. } => change("MODIFIED", new, None, out),
            Event::Deleted { object, cause, .. } => change("DELETED", object, Some(*cause), out),
            Event::State(status) => self.state(status, out),
            _ => Ok(()),
        }
    }

    /// Closes the account of each cache that has left, unless another now speaks under its name.
    pub(super) fn finish(&mut self, events: &[Event], out: &mut String) -> Result<()> {
        for event in events {
            let Event::Detached(status) = event else { continue };
            let name = &Name::of(status);
            if self.speakers.get(name) == Some(status.id()) {
                self.speakers.remove(name);
                let (state, reason) = (CacheState::Unavailable, Some(Reason::Stopped));
                let message = "it is no longer watched under this name".into();
                push(&serde_json::to_string(&State { name, state, reason, message })?, out);
            }
        }
        Ok(())
    }

    fn state(&mut self, status: &CacheStatus, out: &mut String) -> Result<()> {
        // Until discovery answers, the resource has only the user's spelling, which will not last.
        if status.resource().is_none() && status.state() == CacheState::Syncing {
            return Ok(());
        }
        let (name, error) = (Name::of(status), status.error());
        let parts: Vec<_> = error.map(|e| e.message()).into_iter().chain(status.notice()).collect();
        let (reason, message) = (error.map(|error| error.reason()), parts.join("; "));
        let line = State { name: &name, state: status.state(), reason, message };
        push(&serde_json::to_string(&line)?, out);
        self.speakers.insert(name, status.id().clone());
        Ok(())
    }
}

impl Name {
    fn of(status: &CacheStatus) -> Self {
        Self {
            cluster: status.cluster().to_owned(),
            resource: status.display_name(),
            namespace: status.namespace().map(str::to_owned),
        }
    }
}

fn change(
    r#type: &'static str,
    object: &Object,
    cause: Option<DeleteCause>,
    out: &mut String,
) -> Result<()> {
    let resource = object.resource().group_resource().to_string();
    let mut line =
        serde_json::to_vec(&Change { r#type, cluster: object.cluster(), resource, cause })?;
    line.pop();
    line.extend_from_slice(br#","object":"#);
    object.write_json(&mut line);
    line.push(b'}');
    push(&String::from_utf8_lossy(&line), out);
    Ok(())
}

fn push(line: &str, out: &mut String) {
    out.push_str(&escape_controls(line));
    out.push('\n');
}
