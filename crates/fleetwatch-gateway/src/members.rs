//! Which members a request is about.

use std::collections::BTreeSet;

use fleetwatch::LabelSelector;

pub(crate) const CLUSTER_LABEL: &str = "fleetwatch.dev/cluster";

/// The default is every member, present and future.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    named: Option<BTreeSet<String>>,
    label: LabelSelector,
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
        Self { named: named.map(|names| names.into_iter().map(str::to_owned).collect()), label }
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
        words.filter(|word| !word.is_empty() && !self.contains(word)).map(str::to_owned).collect()
    }

    pub(crate) fn contains(&self, cluster: &str) -> bool {
        self.named.as_ref().is_none_or(|named| named.contains(cluster))
            && self.label.matches(|_| Some(cluster))
    }

    /// Leaves out all the others.
    pub(crate) fn keep_only(&mut self, cluster: &str) {
        let is_named = self.named.as_ref().is_none_or(|named| named.contains(cluster));
        self.named = Some(is_named.then(|| cluster.to_owned()).into_iter().collect());
    }
}
