//! Names that several members hold, and clients that would take one member's object for another's.

use std::{collections::BTreeSet, ops::ControlFlow};

use fleetwatch::Object;
use http::StatusCode;

use super::{Plan, Read, cursor::Cursor};
use crate::{
    failure::Failure,
    members::Members,
    request::{Command, Verb, View},
    store::Snapshot,
};

/// How many members a conflict names.
const NAMED: usize = 20;

impl Read {
    /// Whether a request in the fleet view has a name of the form `NAME@CLUSTER`. An object's own
    /// name can have an `@` too, as those of role bindings do, and then that object is meant.
    pub(super) fn names_a_member(&self) -> bool {
        let selection = &self.selection;
        let is_own_name = || {
            let snapshot = self.snapshot_of(&selection.members);
            selection.name.as_ref().is_some_and(|name| name.contains('@'))
                && snapshot.is_some_and(|snapshot| !self.named_objects(&snapshot).is_empty())
        };
        selection.view == View::Fleet
            && selection.name_suffixes().any(|suffix| self.backend.has_member(suffix))
            && !is_own_name()
    }

    /// The copies of the one name that the request allows.
    pub(super) fn named_objects<'a>(&self, snapshot: &'a Snapshot) -> Vec<&'a Object> {
        let (namespace, name) =
            (self.selection.namespace.as_deref(), self.selection.name.as_deref());
        let trees = snapshot.holdings.iter().map(|holding| &holding.objects);
        let copies = trees.flat_map(|tree| tree.iter(tree.range(namespace, name)));
        let copies = copies.map(|(_, stored)| &stored.object);
        copies.filter(|object| Some(object.name()) == name).collect()
    }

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
        match self.named_objects(snapshot)[..] {
            [] => plan.coverage.admit_absence(false).map(|()| None),
            [only] => Ok(Some(only.cluster().to_owned())),
            ref several => Err(conflict(several)),
        }
    }

    /// Whether this is the list from which a kubectl command goes on to other requests.
    pub(super) fn is_start_of_a_command(&self) -> bool {
        let goes_on = match self.selection.view {
            View::Fleet => self.options.command.follows_names(),
            View::Qualified => self.options.command == Command::FollowsSelectors,
            View::Partitioned | View::Member(_) => false,
        };
        goes_on
            && self.verb == Verb::List
            && self.selection.name.is_none()
            && self.options.params.continuation.is_none()
    }

    /// Refuses a list from which the command would go on to another member's objects. To refuse only
    /// those later requests would do less good, since kubectl retries them until its timeout.
    pub(super) async fn check_command_can_follow(&self) -> Result<(), Failure> {
        let snapshot = self.snapshot()?;
        let (plan, mut cursor) = (self.plan(&snapshot)?, Cursor::default());
        let Some(fleet) = self.snapshot_of(&Members::default()) else { return Ok(()) };
        let (mut members, mut refusal) = (BTreeSet::new(), None);
        while cursor.step(&snapshot, &plan.filter, |stored| {
            let object = &stored.object;
            members.insert(object.cluster().to_owned());
            let copies = || {
                let trees = fleet.holdings.iter().map(|holding| &holding.objects);
                let copies = trees.filter_map(|tree| tree.get(object.namespace(), object.name()));
                copies.map(|stored| &stored.object).collect::<Vec<_>>()
            };
            if members.len() > 1 && self.options.command == Command::FollowsSelectors {
                refusal = Some(selector_conflict(&members));
            } else if self.selection.view == View::Fleet {
                refusal = Some(copies()).filter(|all| all.len() > 1).map(|all| conflict(&all));
            }
            if refusal.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }) && refusal.is_none()
        {
            tokio::task::yield_now().await;
        }
        refusal.map_or(Ok(()), Err)
    }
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
    Failure::new(StatusCode::CONFLICT, "Conflict", message)
}

fn selector_conflict(members: &BTreeSet<String>) -> Failure {
    let members = Vec::from_iter(members.iter().map(String::as_str)).join(" and ");
    let message = format!(
        "this command would mix the objects that a selector finds in {members}. Run it with \
         -n NAMESPACE@CLUSTER under /partitioned, which is the context fleet-partitioned"
    );
    Failure::new(StatusCode::CONFLICT, "Conflict", message)
}
