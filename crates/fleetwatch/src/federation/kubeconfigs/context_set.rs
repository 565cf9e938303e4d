//! The members that one kubeconfig, or one merged list of them, stands for.

use std::collections::BTreeMap;

use globset::GlobMatcher;

use crate::{Connection, Error, Member, Trust, connect::kubeconfig::Kubeconfig};

/// A context that becomes a member, unless another has the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Candidate {
    pub(super) name: String,
    pub(super) origin: String,
    pub(super) connection: Connection,
    /// The context's namespace. It is repeated here because connections are compared without it,
    /// and a change to it has to be noticed.
    pub(super) namespace: Option<String>,
}

pub(super) struct ContextSet {
    /// What the members' names begin with. Without a prefix, they are named after their contexts.
    prefix: Option<String>,
    contexts: BTreeMap<String, Context>,
    /// The faults that make the file look half-written.
    faults: Vec<Error>,
}

struct Context {
    origin: String,
    /// The last usable connection, or the error if the context has never had one.
    connection: Result<Connection, Error>,
}

impl ContextSet {
    pub(super) fn new(prefix: Option<String>) -> Self {
        Self { prefix, contexts: BTreeMap::new(), faults: Vec::new() }
    }

    /// Takes in a new reading of the kubeconfig. A half-written YAML file is often well-formed, so
    /// there are only two signs of one: a context has stopped working, or some contexts have gone
    /// while a broken one has appeared. In either case no member is removed.
    pub(super) fn update(&mut self, kubeconfig: &Kubeconfig) {
        let mut before = std::mem::take(&mut self.contexts);
        let has_lost_some =
            kubeconfig.contexts().filter(|name| before.contains_key(*name)).count() < before.len();
        self.faults.clear();
        for name in kubeconfig.contexts() {
            match (kubeconfig.connection(name, &Trust::local()), before.get(name)) {
                (Err(error), Some(Context { connection: Ok(_), .. })) => self.faults.push(error),
                (Err(error), None) if has_lost_some => self.faults.push(error),
                (connection, _) => {
                    before.remove(name);
                    self.contexts.insert(
                        name.to_owned(),
                        Context { origin: kubeconfig.origin(name), connection },
                    );
                }
            }
        }
        if !self.faults.is_empty() {
            self.contexts.append(&mut before);
        }
    }

    pub(super) fn contexts(&self) -> impl Iterator<Item = &str> {
        self.contexts.keys().map(String::as_str)
    }

    pub(super) fn candidates(&self, globs: &[GlobMatcher]) -> impl Iterator<Item = Candidate> {
        let is_wanted =
            move |name: &str| globs.is_empty() || globs.iter().any(|glob| matches(glob, name));
        self.contexts.iter().filter(move |(name, _)| is_wanted(name)).map(|(name, context)| {
            let connection = context.connection.clone().unwrap_or_else(Connection::unusable);
            Candidate {
                name: match &self.prefix {
                    None => Member::name_for(name),
                    Some(prefix) if self.contexts.len() == 1 => Member::name_for(prefix),
                    Some(prefix) => Member::name_for(&format!("{prefix}.{name}")),
                },
                origin: context.origin.clone(),
                namespace: connection.namespace().map(str::to_owned),
                connection,
            }
        })
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = Error> {
        self.faults.iter().map(|error| {
            let outcome =
                "until this is mended or the context is removed, the file's last good members stay";
            Error::new(error.reason(), format!("{error}; {outcome}"))
        })
    }
}

/// A context's own name always selects it, whatever brackets it has.
pub(super) fn matches(glob: &GlobMatcher, context: &str) -> bool {
    glob.glob().glob() == context || glob.is_match(context)
}
