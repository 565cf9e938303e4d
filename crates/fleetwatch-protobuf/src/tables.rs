//! The generated description of every built-in kind, in each version of Kubernetes.
//!
//! A line of `tables.txt` is one message: its name, the minor versions that have it in this form,
//! and its fields in the order of their JSON. The lines are sorted by name.
//!
//! ```text
//! v1.Probe 30-37 1::ProbeHandler 2:initialDelaySeconds:int? 7:terminationGracePeriodSeconds:*int?
//! ```
//!
//! A field is its number, its JSON name and its type. One without a name is inlined.
//!
//! | In a type | Means |
//! |---|---|
//! | `*`, `[]` or `{}` in front | A pointer, a list, or a map with strings as keys |
//! | `+` in front of a message | Its JSON starts with its `kind` and `apiVersion` |
//! | A message without a dot | One with the same `apiVersion` as this line |
//! | `?` behind | It is left out of the JSON when it is empty |

use std::ops::RangeInclusive;

const TEXT: &str = include_str!("tables.txt");

/// The minor versions of Kubernetes that the tables describe.
pub(crate) const MINORS: RangeInclusive<u32> = 30..=37;

/// The messages of one version of Kubernetes: each one's name, and the text of its fields.
pub(crate) struct Tables(Vec<(&'static str, &'static str)>);

impl Tables {
    pub(crate) fn of(minor: u32) -> Self {
        let message = |line: &'static str| {
            let (name, rest) = line.split_once(' ')?;
            let (minors, fields) = rest.split_once(' ').unwrap_or((rest, ""));
            let (first, last) = minors.split_once('-')?;
            (first.parse().ok()?..=last.parse().ok()?).contains(&minor).then_some((name, fields))
        };
        Self(TEXT.lines().filter_map(message).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<(&'static str, &'static str)> {
        self.0.binary_search_by(|(own, _)| (*own).cmp(name)).ok().map(|at| self.0[at])
    }

    #[cfg(test)]
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(name, _)| *name)
    }
}
