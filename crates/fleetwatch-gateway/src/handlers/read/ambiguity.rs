//! Names that several members hold, and clients that would take one member's object for another's.

use std::{ops::ControlFlow, sync::Arc};

use fleetwatch::Object;

use super::{Plan, Read, cursor::Cursor};
use crate::{
    backend::Backend,
    failure::Failure,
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
        plan: &Plan,
    ) -> Result<Option<String>, Failure> {
        let (namespace, name) =
            (self.selection.namespace.as_deref(), self.selection.name.as_deref());
        match snapshot.copies(namespace, name.unwrap_or_default())[..] {
            [] => plan.coverage.admit_absence(false).map(|()| None),
            [only] => Ok(Some(only.cluster().to_owned())),
            ref several => Err(conflict(several)),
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
        let sieve = self.scanner.search(&snapshot, self.plan(&snapshot)?.filter).await?;
        let (mut cursor, mut first_member, mut has_more) = (Cursor::default(), None, true);
        while has_more {
            let mut matches = Vec::new();
            has_more = cursor.step(&snapshot, &sieve, |_, stored| {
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
                    return Err(conflict(&copies));
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

/// The refusal of what only a member can do. It names the members that the request is about.
pub(in crate::handlers) fn ask_member(
    backend: &dyn Backend,
    selection: &Selection,
    options: &ReadOptions,
) -> Failure {
    let snapshot = backend.snapshot(options.wanted(selection, true));
    let copies = snapshot.as_ref().zip(selection.name.as_deref()).into_iter();
    let copies = copies.flat_map(|(own, name)| own.copies(selection.namespace.as_deref(), name));
    let members: Vec<_> = match selection.members.named() {
        Some(named) => named.iter().map(String::as_str).collect(),
        None => copies.map(Object::cluster).take(NAMED).collect(),
    };
    let member = match members[..] {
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

/// The refusal to choose among several copies of one name.
pub(super) fn conflict(copies: &[&Object]) -> Failure {
    let members: Vec<_> = copies.iter().take(NAMED).map(|copy| copy.cluster()).collect();
    let (first, name) = (copies[0], copies[0].name());
    let message = format!(
        "{} {name:?} exists in {} members: {}{}. Ask for {name}@{} under /qualified, \
         which is the context fleet-qualified",
        first.resource().group_resource(),
        copies.len(),
        members.join(", "),
        if copies.len() > NAMED { " and others" } else { "" },
        first.cluster(),
    );
    Failure::conflict(message)
}

fn selector_conflict(one: &str, other: &str) -> Failure {
    let message = format!(
        "this command would mix the objects that a selector finds in {one} and {other}. Run it with \
         -n NAMESPACE@CLUSTER under /partitioned, which is the context fleet-partitioned"
    );
    Failure::conflict(message)
}
