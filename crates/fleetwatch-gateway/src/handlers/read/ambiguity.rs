//! Names that several members hold, and clients that would take one member's object for another's.

use std::{ops::ControlFlow, sync::Arc};

use fleetwatch::ResourceInfo;

use super::{Read, Reads, coverage::Coverage, cursor::Cursor};
use crate::{
    failure::Failure,
    identity::Identity,
    request::{Command, ReadOptions, Selection, Verb, View},
    store::{Snapshot, Wanted},
};

/// How many members a conflict names.
const NAMED: usize = 20;

impl Read {
    /// Whether this is a list or a watch by which a kubectl command looks for one object.
    pub(super) fn expects_one_object(&self) -> bool {
        self.selection.view == View::Fleet
            && self.selection.name.is_some()
            && self.options.command.follows_names()
    }

    /// Refuses such a request where a get of the object would be refused. Returns the member that
    /// has the object.
    pub(super) fn check_one_object(
        &self,
        snapshot: &Snapshot,
        coverage: &Coverage,
    ) -> Result<Option<String>, Failure> {
        let (namespace, name) =
            (self.selection.namespace.as_deref(), self.selection.name.as_deref());
        let name = name.unwrap_or_default();
        match snapshot.copies(namespace, name)[..] {
            [] => coverage.check_can_say_absent(false).map(|()| None),
            [only] => Ok(Some(only.to_owned())),
            ref several => Err(conflict(&snapshot.resource, name, several)),
        }
    }

    /// Refuses `kubectl logs deploy/web` and its like in the views where a selector finds the pods of
    /// every member, since kubectl would take the first of them.
    pub(super) fn check_command_can_connect(&self) -> Result<(), Failure> {
        let resource = &self.options.target.resource.resource;
        let is_safe = matches!((resource.group(), resource.plural()), ("", "pods" | "namespaces"))
            || matches!(self.selection.view, View::Partitioned | View::Member(_));
        if is_safe || self.options.command != Command::Connects {
            return Ok(());
        }
        let member = self.selection.members.named().and_then(|named| named.first());
        let member = member.map_or("CLUSTER", String::as_str);
        let namespace = self.selection.namespace.as_deref().unwrap_or("NAMESPACE");
        Err(Failure::conflict(format!(
            "for {resource}, this command takes the first pod of a selector, which in this view may \
             be in any member. Name a pod, or use --context fleet/{member}, or use --context \
             fleet-partitioned with -n {namespace}@{member}"
        )))
    }

    /// Whether this is the list from which a kubectl command goes on to other requests.
    pub(super) fn is_start_of_a_command(&self) -> bool {
        let goes_on = match self.selection.view {
            View::Fleet => self.options.command.follows_names(),
            View::Qualified => self.options.command == Command::FollowsSelectors,
            View::Partitioned | View::Member(_) => false,
        };
        // Whoever must name the members is refused the requests that follow.
        goes_on
            && self.options.fleet.is_some()
            && self.verb == Verb::List
            && self.selection.name.is_none()
            && self.options.params.continuation.is_none()
    }

    /// Refuses a list from which the command would go on to another member's objects. To refuse only
    /// those later requests would do less good, since kubectl retries them until its timeout.
    pub(super) async fn check_command_can_follow(&self) -> Result<(), Failure> {
        let (snapshot, wanted) =
            (Arc::new(self.snapshot()?), self.options.wanted(&self.selection, true));
        let fleet = self.options.fleet.as_ref();
        let fleet = fleet.and_then(|members| self.backend.snapshot(Wanted { members, ..wanted }));
        let matching = self.scanner.search(&snapshot, self.plan(&snapshot)?.filter).await?;
        let (mut cursor, mut first_member, mut has_more) = (Cursor::default(), None, true);
        while has_more {
            let mut matches = Vec::new();
            has_more = cursor.step(&snapshot, &matching, |_, stored| {
                matches.push(stored.object.clone());
                ControlFlow::Continue(())
            });
            for object in &matches {
                let first = first_member.get_or_insert_with(|| object.cluster().to_owned());
                if self.options.command == Command::FollowsSelectors && first != object.cluster() {
                    return Err(selector_conflict(first, object.cluster()));
                }
                let fleet = fleet.as_ref().filter(|_| self.selection.view == View::Fleet);
                let copies = fleet.map(|fleet| fleet.copies(object.namespace(), object.name()));
                if let Some(copies) = copies.filter(|copies| copies.len() > 1) {
                    return Err(conflict(&snapshot.resource, object.name(), &copies));
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

impl Reads {
    /// The refusal of what only a member can do. It names the members that the request is about.
    pub(in crate::handlers) async fn ask_member(
        &self,
        selection: &Selection,
        options: &ReadOptions,
        identity: &Identity,
    ) -> Failure {
        let members = match selection.members.named() {
            Some(named) => named.iter().cloned().collect(),
            None => Vec::from_iter(
                self.members_with_name(selection, options, identity).await.into_iter().take(NAMED),
            ),
        };
        let member = match &members[..] {
            [] => "the member itself".to_owned(),
            [only] => format!("the member {only} itself"),
            _ => format!("one of the members {} itself", members.join(", ")),
        };
        Failure::not_allowed(match &options.target.subresource {
            Some(subresource) => {
                let plural = options.target.resource.resource.plural();
                format!("the gateway is read-only, so ask {member} for {plural}/{subresource}")
            }
            None => format!("the gateway is read-only, so write to {member}"),
        })
    }
}

/// The refusal to choose among the members that have an object of one name.
pub(super) fn conflict(resource: &ResourceInfo, name: &str, members: &[&str]) -> Failure {
    let message = format!(
        "{} {name:?} exists in {} members: {}{}. Ask for {name}@{} under /qualified, \
         which is the context fleet-qualified",
        resource.group_resource(),
        members.len(),
        members[..members.len().min(NAMED)].join(", "),
        if members.len() > NAMED { " and others" } else { "" },
        members.first().unwrap_or(&"CLUSTER"),
    );
    Failure::conflict(message)
}

pub(super) fn selector_conflict(one: &str, other: &str) -> Failure {
    let message = format!(
        "this command would mix the objects that a selector finds in {one} and {other}. Run it with \
         -n NAMESPACE@CLUSTER under /partitioned, which is the context fleet-partitioned"
    );
    Failure::conflict(message)
}
