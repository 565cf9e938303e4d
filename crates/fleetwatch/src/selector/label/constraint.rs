//! All that a selector asks of one label.

use std::collections::BTreeSet;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Constraint {
    Absent,
    /// The label has one of these values. Every contradiction is stored as the empty set.
    OneOf(BTreeSet<String>),
    Open(Open),
}

/// Allows any value except some. It always rules something out, so it is never the same as having
/// no constraint.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Open {
    /// Set whenever a bound is.
    must_exist: bool,
    /// Holds no value that the bounds already rule out.
    excluded: BTreeSet<String>,
    above: Option<i64>,
    below: Option<i64>,
}

impl Constraint {
    const CONTRADICTION: Self = Self::OneOf(BTreeSet::new());

    pub(super) fn exists() -> Self {
        Self::Open(Open { must_exist: true, ..Open::default() })
    }

    pub(super) fn none_of(excluded: BTreeSet<String>) -> Self {
        Self::Open(Open { excluded, ..Open::default() })
    }

    pub(super) fn above(bound: i64) -> Self {
        Self::Open(Open { must_exist: true, above: Some(bound), ..Open::default() })
    }

    pub(super) fn below(bound: i64) -> Self {
        Self::Open(Open { must_exist: true, below: Some(bound), ..Open::default() })
    }

    pub(super) fn is_contradiction(&self) -> bool {
        *self == Self::CONTRADICTION
    }

    pub(super) fn admits(&self, value: Option<&str>) -> bool {
        match (self, value) {
            (Self::Absent, value) => value.is_none(),
            (Self::OneOf(values), value) => value.is_some_and(|value| values.contains(value)),
            (Self::Open(open), None) => !open.must_exist,
            (Self::Open(open), Some(value)) => {
                is_between(value, open.above, open.below) && !open.excluded.contains(value)
            }
        }
    }

    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::OneOf(mut values), other) | (other, Self::OneOf(mut values)) => {
                values.retain(|value| other.admits(Some(value)));
                Self::OneOf(values)
            }
            (Self::Absent, other) | (other, Self::Absent) => {
                if other.admits(None) {
                    Self::Absent
                } else {
                    Self::CONTRADICTION
                }
            }
            (Self::Open(ours), Self::Open(theirs)) => ours.and(theirs),
        }
    }

    pub(super) fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Absent, _) => other.admits(None),
            (Self::OneOf(values), _) => values.iter().all(|value| other.admits(Some(value))),
            (Self::Open(ours), Self::Open(theirs)) => {
                (ours.must_exist || !theirs.must_exist)
                    && theirs.above.is_none_or(|bound| ours.above.is_some_and(|own| own >= bound))
                    && theirs.below.is_none_or(|bound| ours.below.is_some_and(|own| own <= bound))
                    && theirs.excluded.iter().all(|value| !self.admits(Some(value)))
            }
            (Self::Open(_), Self::Absent | Self::OneOf(_)) => false,
        }
    }

    /// The constraint in selector syntax.
    pub(super) fn requirements(&self, key: &str) -> Vec<String> {
        match self {
            Self::Absent => vec![format!("!{key}")],
            // A contradiction is not written as `in ()`, which a server reads as the set of the
            // empty string.
            Self::OneOf(values) if values.is_empty() => vec![key.to_owned(), format!("!{key}")],
            Self::OneOf(values) => vec![membership(key, "=", "in", values)],
            Self::Open(Open { must_exist, excluded, above, below }) => [
                (*must_exist && above.is_none() && below.is_none()).then(|| key.to_owned()),
                above.map(|bound| format!("{key}>{bound}")),
                below.map(|bound| format!("{key}<{bound}")),
                (!excluded.is_empty()).then(|| membership(key, "!=", "notin", excluded)),
            ]
            .into_iter()
            .flatten()
            .collect(),
        }
    }
}

impl Open {
    fn and(mut self, other: Self) -> Constraint {
        let above = self.above.max(other.above);
        let below = self.below.into_iter().chain(other.below).min();
        if above.zip(below).is_some_and(|(above, below)| above.saturating_add(1) >= below) {
            return Constraint::CONTRADICTION;
        }
        // Sifting only when a bound moves keeps a long run of `!=` from taking quadratic time.
        if (above, below) != (self.above, self.below) {
            self.excluded.retain(|value| is_between(value, above, below));
        }
        let added = other.excluded.into_iter().filter(|value| is_between(value, above, below));
        self.excluded.extend(added);
        let must_exist = self.must_exist || other.must_exist;
        Constraint::Open(Self { must_exist, excluded: self.excluded, above, below })
    }
}

fn is_between(value: &str, above: Option<i64>, below: Option<i64>) -> bool {
    (above.is_none() && below.is_none())
        || value.parse::<i64>().is_ok_and(|number| {
            above.is_none_or(|bound| number > bound) && below.is_none_or(|bound| number < bound)
        })
}

/// The empty string sorts first, and `(,a)` is a spelling that servers read back as written.
fn membership(key: &str, of_one: &str, of_many: &str, values: &BTreeSet<String>) -> String {
    match values.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        [value] => format!("{key}{of_one}{value}"),
        values => format!("{key} {of_many} ({})", values.join(",")),
    }
}
