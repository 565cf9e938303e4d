//! Which members and objects a request is about.

use fleetwatch::{FieldSelector, LabelSelector};

use super::View;
use crate::{
    fields::{NAME, NAMESPACE},
    members::Members,
};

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

impl Selection {
    /// One without selectors.
    pub(crate) fn at(view: View, address: (Option<&str>, Option<&str>)) -> Self {
        Self::new(view, address, LabelSelector::default(), FieldSelector::default())
    }

    pub(crate) fn new(
        view: View,
        (namespace, name): (Option<&str>, Option<&str>),
        mut labels: LabelSelector,
        mut fields: FieldSelector,
    ) -> Self {
        let mut members = match view.member() {
            Some(name) => Members::one_or_all(Some(name)),
            None => Members::split_from(&mut labels),
        };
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

/// Turns `field=NAME@CLUSTER` into `field=NAME`, and returns the cluster.
fn unqualify(fields: &mut FieldSelector, field: &str) -> Option<String> {
    let cluster = fields.required_value(field)?.rsplit_once('@')?.1.to_owned();
    let mut others = fields.clone();
    // The selector's own text has the name escaped.
    let text = others.split_off(field).to_string();
    *fields = others.and(text.rsplit_once('@')?.0.parse().ok()?);
    Some(cluster)
}
