//! Requests that are valid, but that find nothing for a reason which the answer would not show.

use crate::{
    members::CLUSTER_LABEL,
    request::{Selection, View},
    store::Snapshot,
};

/// How many names a note quotes, and how much of each.
const NAMED: usize = 3;
const NAME_CHARS: usize = 100;

/// What to warn of. `are_members_known` is whether a name that is no member's is certain to be none.
pub(super) fn notes(
    snapshot: &Snapshot,
    selection: &Selection,
    are_members_known: bool,
) -> Vec<String> {
    let Selection { view, members, namespace, name, labels, .. } = selection;
    let mut notes = Vec::new();

    // A snapshot has a holding for each member that is named.
    let has_holding =
        |name: &str| snapshot.holdings.binary_search_by(|own| (*own.cluster).cmp(name)).is_ok();
    let named = members.named().into_iter().flatten();
    let missing = named.filter(|name| members.contains(name) && !has_holding(name));
    let missing: Vec<_> = missing.take(NAMED).map(|name| quote(name)).collect();
    if are_members_known && !missing.is_empty() {
        notes.push(format!("there is no member {}", missing.join(" or ")));
    }
    if members.named().is_some_and(|named| !named.iter().any(|name| members.contains(name))) {
        notes.push("no member is selected, since the request's parts name different ones".into());
    }
    if view.member().is_some() && !labels.clone().split_off(CLUSTER_LABEL).is_empty() {
        notes.push(format!("the label {CLUSTER_LABEL} is added only in the views of the fleet"));
    }
    if let Some(name) = name
        && let Some((_, suffix)) = name.rsplit_once('@')
        && !view.qualifies_names(snapshot.resource.is_namespaced())
        && snapshot.holdings.iter().all(|own| own.objects.get(namespace.as_deref(), name).is_none())
    {
        let cause = match view {
            View::Fleet => format!("there is no member {}", quote(suffix)),
            _ => "such names have no @CLUSTER in this view".to_owned(),
        };
        notes.push(format!("{} is taken for an object's own name: {cause}", quote(name)));
    }
    notes
}

fn quote(name: &str) -> String {
    format!("{:?}", name.chars().take(NAME_CHARS).collect::<String>())
}
