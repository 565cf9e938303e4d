//! Which members a request is about.

use std::collections::{BTreeMap, BTreeSet};

use fleetwatch::{Field, Filter, LabelSelector};

pub(crate) const CLUSTER_LABEL: &str = "fleetwatch.dev/cluster";

/// A member's own labels.
pub(crate) type Labels = BTreeMap<String, String>;

/// The default is every member, present and future.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    named: Option<BTreeSet<String>>,
    label: LabelSelector,
    /// A query's terms on `CLUSTER`.
    by_name: Filter,
    /// Its terms on `CLUSTER.labels`. Which members they select can change.
    by_labels: Filter,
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

    /// Whether a member is selected by its name. It also has to [have the labels](Self::admits).
    pub(crate) fn contains(&self, cluster: &str) -> bool {
        self.named.as_ref().is_none_or(|named| named.contains(cluster))
            && self.label.matches(|_| Some(cluster))
            && self.by_name.matches_text(|_| Some(cluster))
    }

    pub(crate) fn admits(&self, labels: &Labels) -> bool {
        self.by_labels.matches_text(|field| labels.get(field.cluster_label()?).map(String::as_str))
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
