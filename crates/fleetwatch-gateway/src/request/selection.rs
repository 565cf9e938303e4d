//! Which members and objects a request is about.

use std::sync::Arc;

use fleetwatch::{Error, FieldSelector, Filter, LabelSelector};
use serde::{Deserialize, Serialize};

use super::View;
use crate::{
    fields::{NAME, NAMESPACE},
    members::{Members, Visibility},
};

/// The fields by which kubectl looks for an object's events and a node's pods, with the name that
/// it was shown. A kubelet gives its node's name as the UID.
const REFERENCES: [&str; 4] =
    ["involvedObject.name", "involvedObject.uid", "regarding.name", "spec.nodeName"];

/// The fields whose value is a namespace.
const NAMESPACES: [&str; 3] = [NAMESPACE, "involvedObject.namespace", "regarding.namespace"];

/// Access is checked for the same value that then picks the objects, so the two cannot disagree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Selection {
    pub(crate) view: View,
    pub(crate) members: Members,
    /// The one namespace that the path or the field selector allows, as the member has it.
    pub(crate) namespace: Option<String>,
    /// The one name that the path or the field selector allows, as the member has it.
    pub(crate) name: Option<String>,
    /// Without the requirements that pick members.
    pub(crate) labels: LabelSelector,
    /// The field selector's plain terms on names, namespaces and references, which can name a member.
    pub(crate) fields: FieldSelector,
    /// Its other terms, but for those that pick members.
    pub(crate) query: Filter,
    inputs: Arc<Inputs>,
}

/// What a selection was made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Inputs {
    view: View,
    namespace: Option<String>,
    name: Option<String>,
    labels: String,
    query: String,
}

/// A selection that has been authorized, from which another replica makes the same one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ForwardedSelection {
    inputs: Arc<Inputs>,
    is_qualified: bool,
    visibility: Visibility,
}

impl ForwardedSelection {
    pub(crate) fn restore(&self) -> Result<Selection, Error> {
        let Inputs { view, namespace, name, labels, query } = &*self.inputs;
        let address = (namespace.as_deref(), name.as_deref());
        let mut selection = Selection::new(view.clone(), address, labels.parse()?, query.parse()?);
        if self.is_qualified {
            selection.qualify();
        }
        selection.members.visibility = self.visibility.clone();
        Ok(selection)
    }
}

impl Selection {
    /// One without selectors.
    pub(crate) fn at(view: View, address: (Option<&str>, Option<&str>)) -> Self {
        Self::new(view, address, LabelSelector::default(), Filter::default())
    }

    pub(crate) fn new(
        view: View,
        (namespace, name): (Option<&str>, Option<&str>),
        mut labels: LabelSelector,
        mut query: Filter,
    ) -> Self {
        let inputs = Arc::new(Inputs {
            view: view.clone(),
            namespace: namespace.map(str::to_owned),
            name: name.map(str::to_owned),
            labels: labels.to_string(),
            query: query.to_string(),
        });
        let mut members = match view.member() {
            Some(name) => Members::one_or_all(Some(name)),
            None => Members::split_from(&mut labels),
        };
        members.narrow(&mut query);
        let fields = query.split_plain(|field| {
            field == NAME || NAMESPACES.contains(&field) || REFERENCES.contains(&field)
        });
        let name = name.or(fields.required_value(NAME)).map(str::to_owned);
        let namespace = namespace.or(fields.required_value(NAMESPACE).filter(|ns| !ns.is_empty()));
        let namespace = namespace.map(str::to_owned);
        let mut selection = Self { view, members, namespace, name, labels, fields, query, inputs };
        // No namespace has an `@` in its own name, so every view of the fleet can take one.
        if selection.view.member().is_none() {
            selection.take_members_from(&NAMESPACES);
            take_member(&mut selection.namespace, &mut selection.members);
        }
        selection.take_members_from_names();
        selection
    }

    pub(crate) fn forward(&self) -> ForwardedSelection {
        ForwardedSelection {
            inputs: Arc::clone(&self.inputs),
            is_qualified: self.view != self.inputs.view,
            visibility: self.members.visibility.clone(),
        }
    }

    /// Whether it picks objects by more than their member and their path.
    pub(crate) fn has_selectors(&self) -> bool {
        !(self.labels.is_empty() && self.fields.is_empty() && self.query.is_empty())
    }

    /// The plain terms of its field selector, as a server would take them.
    pub(crate) fn plain(&self) -> FieldSelector {
        self.query.clone().split_plain(|_| true).and(self.fields.clone())
    }

    /// Whether its field selector requires a namespace or a reference that still has an `@`.
    pub(crate) fn has_unread_suffix(&self) -> bool {
        let mut values = NAMESPACES
            .iter()
            .chain(&REFERENCES)
            .filter_map(|field| self.fields.required_value(field));
        values.any(|value| value.contains('@'))
    }

    /// Whether it looks for the events or the pods of some other object.
    pub(crate) fn is_for_references(&self) -> bool {
        self.fields.fields().any(|field| REFERENCES.contains(&field))
    }

    /// What follows the last `@` in each of its names that has one.
    pub(crate) fn name_suffixes(&self) -> impl Iterator<Item = &str> {
        let references = REFERENCES.iter().filter_map(|field| self.fields.required_value(field));
        let names = self.name.as_deref().into_iter().chain(references);
        names.filter_map(|name| Some(name.rsplit_once('@')?.1))
    }

    /// Makes it the same request in the view whose names are `NAME@CLUSTER`.
    pub(crate) fn qualify(&mut self) {
        self.view = View::Qualified;
        self.take_members_from_names();
    }

    /// No pod has an `@` in its own name, so in the fleet view one always sets off the member.
    pub(crate) fn qualify_pod(&mut self) {
        if self.view == View::Fleet && self.name_suffixes().next().is_some() {
            self.qualify();
        }
    }

    fn take_members_from_names(&mut self) {
        if matches!(self.view, View::Qualified | View::Partitioned) {
            self.take_members_from(&REFERENCES);
        }
        if self.view.qualifies_names(self.namespace.is_some()) {
            take_member(&mut self.name, &mut self.members);
        }
    }

    fn take_members_from(&mut self, fields: &[&str]) {
        for cluster in fields.iter().filter_map(|field| unqualify(&mut self.fields, field)) {
            self.members.keep_only(&cluster);
        }
    }

    /// Whether it can select anything in a namespace, where `None` is all of them.
    pub(crate) fn overlaps(&self, namespace: Option<&str>) -> bool {
        namespace.zip(self.namespace.as_deref()).is_none_or(|(theirs, ours)| theirs == ours)
    }
}

/// Turns `NAME@CLUSTER` into `NAME`, and leaves out the other members.
fn take_member(name: &mut Option<String>, members: &mut Members) {
    if let Some(name) = name
        && let Some(at) = name.rfind('@')
    {
        members.keep_only(&name[at + 1..]);
        name.truncate(at);
    }
}

/// Turns `field=NAME@CLUSTER` into `field=NAME`, and returns the cluster.
fn unqualify(fields: &mut FieldSelector, field: &str) -> Option<String> {
    let cluster = fields.required_value(field)?.rsplit_once('@')?.1.to_owned();
    let mut others = fields.clone();
    // The selector's own text has the name escaped.
    let text = others.split_off(field).to_string();
    *fields = others.and(text.rsplit_once('@')?.0.parse().ok()?);
    Some(cluster)
}
