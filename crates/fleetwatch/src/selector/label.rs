//! Selecting objects by their labels.

mod constraint;
mod parse;
pub(crate) mod syntax;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use self::constraint::Constraint;
use super::{check_length, quote};
use crate::Error;

/// A Kubernetes label selector. The default is empty, and matches everything.
///
/// ```
/// use fleetwatch::LabelSelector;
///
/// let selector: LabelSelector = "tier notin (db), app == web".parse()?;
/// assert!(selector.matches(|key| (key == "app").then_some("web")));
/// assert_eq!(selector.to_string(), "app=web,tier!=db");
/// # Ok::<(), fleetwatch::Error>(())
/// ```
///
/// | Requirement | Matches where the label |
/// |---|---|
/// | `k`, `!k` | exists, does not exist |
/// | `k=v`, `k==v`, `k in (v,w)` | has one of the values |
/// | `k!=v`, `k notin (v,w)` | has none of the values, or does not exist |
/// | `k>1`, `k<1` | is an integer beyond the bound |
///
/// Commas join requirements, and all must hold. Parsing accepts what an API server accepts, up to
/// 64 KiB, except for a NUL character, after which a server may ignore the rest.
///
/// Order, spacing and redundant requirements do not affect comparison or the displayed form, which
/// any API server reads with the same meaning. A contradiction such as `k=a,k=b` is not empty: it
/// matches nothing, and displays as `k,!k`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelSelector {
    constraints: BTreeMap<String, Constraint>,
}

impl LabelSelector {
    /// Whether there are no requirements, so that everything matches.
    pub fn is_empty(&self) -> bool {
        self.constraints.is_empty()
    }

    /// Whether an object matches, given a way to look up its labels by key.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.constraints.iter().all(|(key, constraint)| constraint.admits(label(key)))
    }

    /// The selector that matches what both match.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        for (key, constraint) in other.constraints {
            self.require(key, constraint);
        }
        self
    }

    /// Whether `other` matches everything that this selector matches.
    ///
    /// `true` is certain. `false` can be wrong where the proof would take counting the integers
    /// between two bounds.
    pub fn implies(&self, other: &Self) -> bool {
        self.constraints.values().any(Constraint::is_contradiction)
            || other.constraints.iter().all(|(key, theirs)| {
                self.constraints.get(key).is_some_and(|ours| ours.implies(theirs))
            })
    }

    /// Removes the requirements on `key`, and returns them as a selector of their own.
    pub fn split_off(&mut self, key: &str) -> Self {
        Self { constraints: self.constraints.remove_entry(key).into_iter().collect() }
    }

    /// The only values of `key` that can match, if `=` or `in` confine it to a finite set.
    ///
    /// The set is empty if the requirements on `key` contradict each other.
    pub fn required_values(&self, key: &str) -> Option<BTreeSet<&str>> {
        match self.constraints.get(key)? {
            Constraint::OneOf(values) => Some(values.iter().map(String::as_str).collect()),
            Constraint::Absent | Constraint::Open(_) => None,
        }
    }

    pub(super) fn one_of(key: &str, values: BTreeSet<String>) -> Self {
        Self { constraints: [(key.to_owned(), Constraint::OneOf(values))].into() }
    }

    fn require(&mut self, key: String, constraint: Constraint) {
        let constraint = match self.constraints.remove(&key) {
            Some(earlier) => earlier.and(constraint),
            None => constraint,
        };
        self.constraints.insert(key, constraint);
    }

    fn from_structured(structured: &meta::LabelSelector) -> Result<Self, Error> {
        let mut selector = Self::default();
        for (key, value) in structured.match_labels.iter().flatten() {
            let values = [syntax::value(value)?].into();
            selector.require(syntax::key(key)?, Constraint::OneOf(values));
        }
        for expression in structured.match_expressions.iter().flatten() {
            selector.require(syntax::key(&expression.key)?, constraint_of(expression)?);
        }
        check_length(selector.to_string().len())?;
        Ok(selector)
    }
}

fn constraint_of(expression: &meta::LabelSelectorRequirement) -> Result<Constraint, Error> {
    let values = expression.values.iter().flatten().map(|value| syntax::value(value));
    let values = values.collect::<Result<BTreeSet<_>, _>>()?;
    let problem = match (expression.operator.as_str(), values.is_empty()) {
        ("In", false) => return Ok(Constraint::OneOf(values)),
        ("NotIn", false) => return Ok(Constraint::none_of(values)),
        ("Exists", true) => return Ok(Constraint::exists()),
        ("DoesNotExist", true) => return Ok(Constraint::Absent),
        ("In" | "NotIn", true) => "needs at least one value",
        ("Exists" | "DoesNotExist", false) => "takes no values",
        _ => "is not one of In, NotIn, Exists and DoesNotExist",
    };
    let (operator, key) = (quote(&expression.operator), quote(&expression.key));
    Err(Error::invalid_input(format!("the operator {operator} on {key} {problem}")))
}

impl FromStr for LabelSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check_length(text.len())
            .and_then(|()| parse::selector(text))
            .map_err(|error| error.during(format_args!("invalid label selector {}", quote(text))))
    }
}

impl TryFrom<&meta::LabelSelector> for LabelSelector {
    type Error = Error;

    fn try_from(structured: &meta::LabelSelector) -> Result<Self, Error> {
        Self::from_structured(structured).map_err(|error| error.during("invalid label selector"))
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requirements = self.constraints.iter().flat_map(|(key, each)| each.requirements(key));
        f.pad(&requirements.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LabelSelector").field(&self.to_string()).finish()
    }
}
