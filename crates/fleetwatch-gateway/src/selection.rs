//! Which members and objects a request is about.

use std::collections::BTreeSet;

use fleetwatch::{FieldSelector, LabelSelector, Object};

use crate::{
    fields::{FieldFilter, NAME, NAMESPACE},
    route::View,
    stats::Counter,
};

pub(crate) const CLUSTER_LABEL: &str = "fleetwatch.dev/cluster";

/// The fields by which kubectl looks for an object's events and a node's pods, with the name that
/// it was shown. A kubelet gives its node's name as the UID.
const REFERENCES: [&str; 4] =
    ["involvedObject.name", "involvedObject.uid", "regarding.name", "spec.nodeName"];

/// Access is checked for the same value that then picks the objects, so the two cannot disagree.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) view: View,
    pub(crate) members: Members,
    /// The one namespace that the path or the field selector allows.
    pub(crate) namespace: Option<String>,
    /// The one name that the path or the field selector allows, as the member has it.
    pub(crate) name: Option<String>,
    /// Without the requirements that pick members.
    pub(crate) labels: LabelSelector,
    pub(crate) fields: FieldSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    named: Option<BTreeSet<String>>,
    label: LabelSelector,
}

/// A selection whose fields have been checked against a resource.
#[derive(Debug)]
pub(crate) struct Filter {
    pub(crate) selection: Selection,
    pub(crate) fields: FieldFilter,
    /// Whether the field selector has to be shown `NAME@CLUSTER`.
    qualifies: bool,
}

impl Members {
    pub(crate) fn of(view: &View) -> Self {
        Self { named: view.member().map(|name| [name.to_owned()].into()), ..Self::default() }
    }

    /// The only members that can be selected, unless any that joins could be.
    pub(crate) fn named(&self) -> Option<&BTreeSet<String>> {
        self.named.as_ref()
    }

    pub(crate) fn contains(&self, cluster: &str) -> bool {
        self.named.as_ref().is_none_or(|named| named.contains(cluster))
            && self.label.matches(|_| Some(cluster))
    }

    /// Leaves out all the others.
    fn keep_only(&mut self, cluster: &str) {
        let is_named = self.named.as_ref().is_none_or(|named| named.contains(cluster));
        self.named = Some(is_named.then(|| cluster.to_owned()).into_iter().collect());
    }
}

impl Selection {
    pub(crate) fn new(
        view: View,
        (namespace, name): (Option<&str>, Option<&str>),
        mut labels: LabelSelector,
        mut fields: FieldSelector,
    ) -> Self {
        let mut members = Members::of(&view);
        if view.member().is_none() {
            members.label = labels.split_off(CLUSTER_LABEL);
            let named = members.label.required_values(CLUSTER_LABEL);
            members.named = named.map(|names| names.into_iter().map(str::to_owned).collect());
        }
        if view == View::Qualified {
            for cluster in REFERENCES.into_iter().filter_map(|own| unqualify(&mut fields, own)) {
                members.keep_only(&cluster);
            }
        }
        let mut name = name.or(fields.required_value(NAME));
        if view == View::Qualified
            && let Some((own, cluster)) = name.and_then(|name| name.rsplit_once('@'))
        {
            name = Some(own);
            members.keep_only(cluster);
        }
        let namespace = namespace.or(fields.required_value(NAMESPACE).filter(|ns| !ns.is_empty()));
        let (namespace, name) = (namespace.map(str::to_owned), name.map(str::to_owned));
        Self { view, members, namespace, name, labels, fields }
    }

    /// Whether it can select anything in a namespace, where `None` is all of them.
    pub(crate) fn overlaps(&self, namespace: Option<&str>) -> bool {
        namespace.zip(self.namespace.as_deref()).is_none_or(|(theirs, ours)| theirs == ours)
    }
}

impl Filter {
    pub(crate) fn new(selection: Selection, fields: FieldFilter) -> Self {
        let selects_name = selection.fields.fields().any(|field| field == NAME);
        Self { qualifies: selects_name && selection.view == View::Qualified, selection, fields }
    }

    /// Decides for an object of a selected member. Its body is unpacked last, and only if a field
    /// selector needs it.
    pub(crate) fn matches(&self, object: &Object, unpacked: &Counter) -> bool {
        let matches_body = || {
            unpacked.increment();
            self.fields.matches_body(&object.json())
        };
        self.matches_header(object) && (!self.fields.needs_body() || matches_body())
    }

    /// Whether an object might match, if its cache had kept the fields that the selector names.
    pub(crate) fn cannot_decide(&self, object: &Object) -> bool {
        self.fields.is_blind_under(object.projection()) && self.matches_header(object)
    }

    fn matches_header(&self, object: &Object) -> bool {
        let Selection { namespace, name, labels, fields, .. } = &self.selection;
        let matches_identity = || match self.qualifies {
            true => self.fields.matches_identity(object.namespace(), &qualified(object)),
            false => self.fields.matches_identity(object.namespace(), object.name()),
        };
        namespace.as_deref().is_none_or(|namespace| object.namespace() == Some(namespace))
            && name.as_deref().is_none_or(|name| object.name() == name)
            && labels.matches(|key| object.label(key))
            && (fields.is_empty() || matches_identity())
    }
}

fn qualified(object: &Object) -> String {
    format!("{}@{}", object.name(), object.cluster())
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
