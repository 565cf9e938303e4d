//! Counting requests from the server's side, in its audit log.

use std::{
    collections::HashMap,
    fs::{self, OpenOptions},
    io::Write,
    path::PathBuf,
};

use serde::Deserialize;

pub(crate) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: None, users: ['system:apiserver']}
- {level: Metadata}
";

/// Marks the requests of this crate's own conveniences, which are never counted.
pub(crate) const OWN_USER_AGENT: &str = "testkit";

/// A killed server logs no end for its open requests, so this line stands for all of them.
const KILLED: &str = "killed";

#[derive(Clone, Debug)]
pub(crate) struct Log(PathBuf);

impl Log {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn note_kill(&self) {
        let log = OpenOptions::new().append(true).create(true).open(&self.0);
        log.and_then(|mut log| writeln!(log, "\n{KILLED}")).expect("append to the audit log");
    }

    pub(crate) fn requests(&self) -> Requests {
        Requests { log: self.clone(), user: None, verb: None, resource: None, namespace: None }
    }
}

/// One request, as the server saw it.
#[derive(Clone, Debug)]
pub struct AuditedRequest {
    /// The authenticated user; empty if authentication failed.
    pub user: String,
    /// The client's `User-Agent`.
    pub user_agent: String,
    /// `get`, `list`, `watch`, `patch` and so on. A streaming list is a `watch`.
    pub verb: String,
    /// The path and query.
    pub uri: String,
    /// The plural, without group or subresource; empty for discovery and other plain paths.
    pub resource: String,
    /// The namespace; empty for a cluster-wide request.
    pub namespace: String,
    /// The HTTP status, once there is one.
    pub status: Option<u16>,
    /// Whether the server is still answering.
    pub open: bool,
}

/// A question to the audit log, asked afresh each time.
///
/// A request is logged before it is answered, but its end just after: wait for [`open`](Self::open)
/// to fall. On a shared cluster, narrow to a [`User`](crate::User), namespace or resource of your own.
#[derive(Clone, Debug)]
#[must_use]
pub struct Requests {
    log: Log,
    user: Option<String>,
    verb: Option<String>,
    resource: Option<String>,
    namespace: Option<String>,
}

impl Requests {
    /// Only those of this user.
    pub fn user(self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Only those with this verb.
    pub fn verb(self, verb: &str) -> Self {
        Self { verb: Some(verb.into()), ..self }
    }

    /// Only those for this plural.
    pub fn resource(self, resource: &str) -> Self {
        Self { resource: Some(resource.into()), ..self }
    }

    /// Only those in this namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// How many there have been.
    pub fn count(&self) -> usize {
        self.all().len()
    }

    /// How many the server is still answering.
    pub fn open(&self) -> usize {
        self.all().iter().filter(|request| request.open).count()
    }

    /// All of them, oldest first.
    pub fn all(&self) -> Vec<AuditedRequest> {
        let log = fs::read(&self.log.0).expect("read the audit log");
        let wanted = [&self.user, &self.namespace, &self.resource, &self.verb];
        let mut requests = Vec::<AuditedRequest>::new();
        let mut positions = HashMap::new();
        for line in String::from_utf8_lossy(&log).lines() {
            if line == KILLED {
                requests.iter_mut().for_each(|request| request.open = false);
            }
            // Searching is far cheaper than parsing, and the log of a shared cluster is long.
            if !wanted.into_iter().flatten().all(|text| line.contains(text)) {
                continue;
            }
            // A line that does not parse is still being written, or was cut short by a kill.
            let Ok(event) = serde_json::from_str::<Event>(line) else { continue };
            let request = AuditedRequest {
                user: event.user.username,
                user_agent: event.user_agent,
                verb: event.verb,
                uri: event.uri,
                resource: event.object_ref.resource,
                namespace: event.object_ref.namespace,
                status: event.response_status.map(|status| status.code),
                open: match event.stage.as_str() {
                    "RequestReceived" => true,
                    // A failed authentication is logged at this stage alone.
                    "ResponseStarted" => positions.contains_key(&event.id),
                    _ => false,
                },
            };
            let seen = [&request.user, &request.namespace, &request.resource, &request.verb];
            let matches = wanted
                .iter()
                .zip(seen)
                .all(|(wanted, seen)| wanted.as_ref().is_none_or(|w| w == seen));
            if !matches || request.user_agent == OWN_USER_AGENT {
                continue;
            }
            let position = *positions.entry(event.id).or_insert(requests.len());
            match requests.get_mut(position) {
                Some(earlier) => *earlier = request,
                None => requests.push(request),
            }
        }
        requests
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    #[serde(rename = "auditID")]
    id: String,
    stage: String,
    #[serde(rename = "requestURI")]
    uri: String,
    verb: String,
    user: Subject,
    #[serde(default)]
    user_agent: String,
    #[serde(default)]
    object_ref: ObjectRef,
    response_status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subject {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    namespace: String,
}

#[derive(Deserialize)]
struct Status {
    code: u16,
}
