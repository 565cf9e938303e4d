//! Which members a request is about.

mod visibility;

use std::collections::BTreeSet;

use fleetwatch::{Filter, LabelSelector, internal::Field};

pub(crate) use self::visibility::{Granted, Grants, Labels, Visibility, label_names};

pub(crate) const CLUSTER_LABEL: &str = "fleetwatch.dev/cluster";

/// The warning of an answer that [is partial](Members::is_partial).
pub(crate) const PARTIAL: &str = "the answer has only the members that your rights open";

/// The default is every member, present and future.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    named: Option<BTreeSet<String>>,
    label: LabelSelector,
    /// A query's terms on `CLUSTER`.
    by_name: Filter,
    /// Its terms on `CLUSTER.labels`. Which members they select can change.
    by_labels: Filter,
    pub(crate) visibility: Visibility,
    /// The members whose changes a sharded watch gets from another replica.
    pub(crate) except: BTreeSet<String>,
}

impl Members {
    /// The member of this name, or else all.
    pub(crate) fn one_or_all(name: Option<&str>) -> Self {
        Self { named: name.map(|name| [name.to_owned()].into()), ..Self::default() }
    }

    /// Takes the requirements on the cluster label out of `labels`.
    pub(crate) fn split_from(labels: &mut LabelSelector) -> Self {
        let label = labels.split_off(CLUSTER_LABEL);
        let named = label.required_values(CLUSTER_LABEL);
        let named = named.map(|names| names.into_iter().map(str::to_owned).collect());
        Self { named, label, ..Self::default() }
    }

    /// Takes the terms about members out of `query`.
    pub(crate) fn narrow(&mut self, query: &mut Filter) {
        self.by_name = query.split_off(Field::is_cluster);
        self.by_labels = query.split_off(|field| field.cluster_label().is_some());
        for (names, _) in self.by_name.sets().filter(|(_, is_negated)| !is_negated) {
            self.named = Some(self.named.as_ref().map_or_else(|| names.clone(), |own| own & names));
        }
    }

    /// The only members that can be selected, unless any that joins could be.
    pub(crate) fn named(&self) -> Option<&BTreeSet<String>> {
        self.named.as_ref()
    }

    /// The members that it picks by name, or else those that it leaves out by name.
    pub(crate) fn mentioned(&self) -> Vec<String> {
        if let Some(named) = &self.named {
            return named.iter().filter(|name| self.contains(name)).cloned().collect();
        }
        // A selector tells its negations only in its text: `KEY!=a`, or `KEY notin (a,b)`.
        let text = self.label.to_string();
        let words = text.split(['!', '=', ' ', '(', ')', ',']);
        let words =
            words.chain(self.by_name.sets().flat_map(|(names, _)| names).map(String::as_str));
        words.filter(|word| !word.is_empty() && !self.contains(word)).map(str::to_owned).collect()
    }

    /// Whether a member is selected by its name. It also has to be [admitted](Self::admits).
    pub(crate) fn contains(&self, cluster: &str) -> bool {
        self.named.as_ref().is_none_or(|named| named.contains(cluster))
            && !self.except.contains(cluster)
            && self.label.matches(|_| Some(cluster))
            && self.by_name.matches_text(|_| Some(cluster))
    }

    /// Whether a member has the labels that the request asks for, and the user may see it.
    pub(crate) fn admits(&self, cluster: &str, labels: &Labels) -> bool {
        self.by_labels.matches_text(|field| labels.get(field.cluster_label()?).map(String::as_str))
            && match &self.visibility {
                Visibility::Partial(grants) => grants.opens(Some(cluster), labels),
                Visibility::Full | Visibility::Selected => true,
            }
    }

    pub(crate) fn selects(&self, cluster: &str, labels: &Labels) -> bool {
        self.contains(cluster) && self.admits(cluster, labels)
    }

    /// Whether both select the same members, before rights.
    pub(crate) fn asks_for_same(&self, other: &Self) -> bool {
        *self == Self { visibility: self.visibility.clone(), ..other.clone() }
    }

    /// Whether the user must not learn which other members there are.
    pub(crate) fn hides_others(&self) -> bool {
        self.visibility != Visibility::Full
    }

    /// Whether members that the request selects may have been left out for lack of rights.
    pub(crate) fn is_partial(&self) -> bool {
        matches!(self.visibility, Visibility::Partial(_))
    }

    /// For each term that requires a label, its key and the values of which a member must have one.
    pub(crate) fn required_labels(&self) -> Vec<(&str, BTreeSet<String>)> {
        let required = |key| {
            let terms =
                self.by_labels.clone().split_off(|field| field.cluster_label() == Some(key));
            let (values, _) = terms.sets().find(|(_, is_negated)| !is_negated)?;
            // A term that asks for the empty value also selects the members without that label.
            (!terms.matches_text(|_| None)).then(|| (key, values.clone()))
        };
        BTreeSet::from_iter(self.label_keys()).into_iter().filter_map(required).collect()
    }

    /// The keys of the members' labels that it looks at.
    pub(crate) fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.by_labels.fields().filter_map(Field::cluster_label)
    }

    /// Leaves out all the others.
    pub(crate) fn keep_only(&mut self, cluster: &str) {
        let is_named = self.named.as_ref().is_none_or(|named| named.contains(cluster));
        self.named = Some(is_named.then(|| cluster.to_owned()).into_iter().collect());
    }
}
