//! Requests that are valid, but that find too little for a reason which the answer would not show.

use fleetwatch::ResourceInfo;

use super::found::Found;
use crate::{
    backend::Backend,
    failure::Failure,
    fields::{NAME, NAMESPACE},
    members::{CLUSTER_LABEL, Members},
    request::{Selection, View},
    store::Snapshot,
};

/// How many names a note quotes, and how much of each.
const NAMED: usize = 3;
const NAME_CHARS: usize = 100;

/// What to warn of.
pub(super) fn notes(
    backend: &dyn Backend,
    snapshot: &Snapshot,
    selection: &Selection,
) -> Vec<String> {
    let Selection { view, members, labels, .. } = selection;
    let has_label = view.member().is_some() && !labels.clone().split_off(CLUSTER_LABEL).is_empty();
    let notes = [
        about_members(backend, members).filter(|_| !members.hides_others()),
        about_member_labels(backend, members).filter(|_| !members.hides_others()),
        about_operators(selection),
        about_listed_names(backend, snapshot, selection),
        about_names(snapshot, selection),
        about_references(backend, snapshot, selection),
        has_label
            .then(|| format!("the label {CLUSTER_LABEL} is added only in the views of the fleet")),
    ];
    notes.into_iter().flatten().collect()
}

/// Before the resource is known, a name outside a namespace is taken for `NAME@CLUSTER`. Under
/// `/partitioned` that is wrong for a resource that has namespaces.
pub(super) fn check_name(selection: &Selection, resource: &ResourceInfo) -> Result<(), Failure> {
    let asked = selection.fields.required_value(NAME);
    let is_split = asked.is_some_and(|asked| Some(asked) != selection.name.as_deref());
    match selection.view == View::Partitioned && resource.is_namespaced() && is_split {
        true => Err(Failure::bad_request(
            "in this view the member is part of the namespace, so ask for that name in one namespace",
        )),
        false => Ok(()),
    }
}

/// About the parts of a query that came to nothing in every object.
pub(super) fn after_search(found: Option<&Found>) -> Vec<String> {
    let Some(found) = found else { return Vec::new() };
    let unordered = list(&found.unordered).map(|terms| {
        format!(
            "none of the values is a number, quantity, duration or time that {terms} can compare"
        )
    });
    unseen(&found.unseen).into_iter().chain(unordered).collect()
}

pub(super) fn unseen(paths: &[String]) -> Option<String> {
    Some(format!("none of the objects that were examined has {}; check the spelling", list(paths)?))
}

fn list(texts: &[String]) -> Option<String> {
    let cut = |text: &String| text.chars().take(NAME_CHARS).collect::<String>();
    (!texts.is_empty()).then(|| Vec::from_iter(texts.iter().map(cut)).join(" or "))
}

/// A server takes all that follows `=` for the value, so these cannot be refused.
fn about_operators(selection: &Selection) -> Option<String> {
    let text = selection.plain().to_string().to_lowercase();
    let sign =
        ["=~", "=>", " and ", " or ", "&&", "||"].into_iter().find(|sign| text.contains(sign))?;
    Some(format!(
        "{:?} is no operator here, so the term asks for that very text; see ~=, >=, the comma and in (a,b)",
        sign.trim()
    ))
}

/// Only `=` and `!=` on the paths take a name with or without its member, whatever the view shows.
fn about_listed_names(
    backend: &dyn Backend,
    snapshot: &Snapshot,
    selection: &Selection,
) -> Option<String> {
    let Selection { view, members, query, .. } = selection;
    let groups = [
        (&["NAME", NAME][..], view.qualifies_names(snapshot.resource.is_namespaced())),
        (&["NAMESPACE", NAMESPACE], *view == View::Partitioned),
        (&["NODE", "spec.nodeName", "involvedObject.name", "regarding.name"], false),
    ];
    groups.into_iter().find_map(|(fields, is_qualified)| {
        let terms = query.clone().split_off(|field| fields.contains(&field.as_str()));
        let is_member = |suffix: &str| backend.selects(members, suffix);
        let is_odd = |name: &&String| match is_qualified {
            true => !name.contains('@'),
            false => name.rsplit_once('@').is_some_and(|(_, suffix)| is_member(suffix)),
        };
        let name = quote(terms.sets().flat_map(|(names, _)| names).find(is_odd)?);
        let form = if is_qualified { "with" } else { "without" };
        Some(format!(
            "in this view that field is compared {form} @CLUSTER, so nothing has the value {name}"
        ))
    })
}

fn about_member_labels(backend: &dyn Backend, members: &Members) -> Option<String> {
    let missing = members.label_keys().filter(|key| !backend.has_member_label(members, key));
    let missing = Vec::from_iter(missing.take(NAMED).map(quote));
    (!missing.is_empty()).then(|| format!("no member has the label {}", missing.join(" or ")))
}

fn about_members(backend: &dyn Backend, members: &Members) -> Option<String> {
    if members.named().is_some_and(|named| !named.iter().any(|name| members.contains(name))) {
        return Some("no member is selected, since the request's parts name different ones".into());
    }
    let missing = members.mentioned().into_iter().filter(|name| !backend.has_member(name));
    let missing: Vec<_> = missing.take(NAMED).map(|name| quote(&name)).collect();
    (!missing.is_empty() && backend.unknown_members(members).is_none())
        .then(|| format!("there is no member {}", missing.join(" or ")))
}

/// A name that has `@CLUSTER` where the view takes none, or the reverse.
fn about_names(snapshot: &Snapshot, selection: &Selection) -> Option<String> {
    let Selection { view, members, namespace, name, fields, .. } = selection;
    if view.qualifies_names(snapshot.resource.is_namespaced()) {
        let unqualified = fields.required_value(NAME).filter(|asked| !asked.contains('@'))?;
        return Some(format!(
            "names in this view are NAME@CLUSTER, so none is {}",
            quote(unqualified)
        ));
    }
    let is_misread =
        |name: &str| name.contains('@') && snapshot.copies(namespace.as_deref(), name).is_empty();
    if !selection.has_unread_suffix() && !name.as_deref().is_some_and(is_misread) {
        return None;
    }
    // Only whoever may read the whole fleet is told which members it lacks.
    let suffix = selection
        .name_suffixes()
        .next()
        .filter(|_| *view == View::Fleet && members.named().is_none());
    let cause = match suffix {
        Some(suffix) if members.hides_others() => {
            format!("your rights open no member {}", quote(suffix))
        }
        Some(suffix) => format!("there is no member {}", quote(suffix)),
        None => "such names have no @CLUSTER in this view".to_owned(),
    };
    Some(format!("the @ is taken for a part of an object's own name: {cause}"))
}

/// A member that does not cache a resource is no part of the fleet for it. But the object whose
/// events or pods are asked for may be in just that member.
fn about_references(
    backend: &dyn Backend,
    snapshot: &Snapshot,
    selection: &Selection,
) -> Option<String> {
    let members = Some(&selection.members).filter(|_| selection.is_for_references())?;
    let (all, resource) = (backend.discoveries(members).len(), snapshot.resource.group_resource());
    let lacking = all.saturating_sub(snapshot.holdings.len());
    (lacking > 0)
        .then(|| format!("the gateway does not cache {resource} in {lacking} of {all} members"))
}

fn quote(name: &str) -> String {
    format!("{:?}", name.chars().take(NAME_CHARS).collect::<String>())
}
