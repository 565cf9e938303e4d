//! What a get, a list or a watch asks for besides its [`Selection`].

use super::{Command, Params, Report, Selection, Shape, Target, Verb};
use crate::{
    access::{Attributes, Right},
    members::Members,
    store::Wanted,
};

#[derive(Debug)]
pub(crate) struct ReadOptions {
    pub(crate) target: Target,
    pub(crate) params: Params,
    pub(crate) shape: Shape,
    /// Set if a list is to be answered with rows, and not with objects.
    pub(crate) report: Option<Report>,
    pub(crate) accepts_gzip: bool,
    pub(crate) command: Command,
    /// The members that the user would see if the request named none; `None` if that would be
    /// refused. It is asked only for a command that follows names.
    pub(crate) fleet: Option<Members>,
}

impl ReadOptions {
    /// Those of a get that only has to tell which member has an object.
    pub(crate) fn to_find(target: Target) -> Self {
        Self {
            target,
            params: Params::default(),
            shape: Shape::Metadata { api_version: "meta.k8s.io/v1" },
            report: None,
            accepts_gzip: false,
            command: Command::Shows,
            fleet: None,
        }
    }

    /// What the user has to be allowed. As on a server, a namespace counts only if it is in the path.
    pub(crate) fn right<'a>(&'a self, verb: Verb, selection: &'a Selection) -> Right<'a> {
        Right::Read(Attributes {
            verb: verb.as_str(),
            resource: &self.target.resource.resource,
            namespace: self.target.namespace.as_ref().and(selection.namespace.as_deref()),
            name: selection.name.as_deref(),
        })
    }

    /// The snapshot that answers it.
    pub(crate) fn wanted<'a>(
        &'a self,
        selection: &'a Selection,
        takes_any_kind: bool,
    ) -> Wanted<'a> {
        Wanted {
            resource: &self.target.resource,
            members: &selection.members,
            is_namespaced: self.target.is_namespaced(),
            has_own_discovery: selection.view.member().is_some(),
            takes_any_kind,
            leading: None,
        }
    }
}
