//! Selecting objects by their fields.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use super::{check_length, quote};
use crate::Error;

const ESCAPED: [char; 3] = ['\\', ',', '='];

/// A Kubernetes field selector. The default is empty, and matches everything.
///
/// ```
/// use fleetwatch::FieldSelector;
///
/// let selector: FieldSelector = "spec.nodeName==a,status.phase!=Failed".parse()?;
/// assert!(selector.matches(|field| if field == "spec.nodeName" { "a" } else { "Running" }));
/// # Ok::<(), fleetwatch::Error>(())
/// ```
///
/// A requirement is `field=value`, `field==value` or `field!=value`. Commas join requirements, and
/// all must hold. In a value, `\`, `,` and `=` are escaped with a backslash; spaces are significant
/// everywhere. Parsing accepts what an API server accepts, up to 64 KiB. Which fields a resource
/// offers is for its server to say.
///
/// Order and redundant requirements do not affect comparison or the displayed form, which any API
/// server reads with the same meaning. A contradiction such as `f=a,f=b` is not empty: it matches
/// nothing, and displays as `f=none,f!=none`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldSelector {
    constraints: BTreeMap<String, Constraint>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Constraint {
    Is(String),
    NoneOf(BTreeSet<String>),
    Contradiction,
}

impl FieldSelector {
    /// Whether there are no requirements, so that everything matches.
    pub fn is_empty(&self) -> bool {
        self.constraints.is_empty()
    }

    /// The fields that the requirements name, each once, in order.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.constraints.keys().map(String::as_str)
    }

    /// The one value of `field` that can match, if there is exactly one.
    pub fn required_value(&self, field: &str) -> Option<&str> {
        match self.constraints.get(field)? {
            Constraint::Is(value) => Some(value),
            Constraint::NoneOf(_) | Constraint::Contradiction => None,
        }
    }

    /// Whether an object matches, given a way to read its fields. An absent field reads as `""`.
    pub fn matches<V: AsRef<str>>(&self, mut value: impl FnMut(&str) -> V) -> bool {
        self.constraints.iter().all(|(field, constraint)| constraint.admits(value(field).as_ref()))
    }

    /// The selector that matches what both match.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        for (field, constraint) in other.constraints {
            self.require(field, constraint);
        }
        self
    }

    /// Whether `other` matches everything that this selector matches.
    ///
    /// `true` is certain. `false` can be wrong where the proof would take knowing the values that
    /// a field can have.
    pub fn implies(&self, other: &Self) -> bool {
        self.constraints.values().any(|ours| *ours == Constraint::Contradiction)
            || other.constraints.iter().all(|(field, theirs)| {
                self.constraints.get(field).is_some_and(|ours| ours.implies(theirs))
            })
    }

    /// Removes the requirements on `field`, and returns them as a selector of their own.
    pub fn split_off(&mut self, field: &str) -> Self {
        Self { constraints: self.constraints.remove_entry(field).into_iter().collect() }
    }

    /// Whether an object can match if `field` has this value.
    pub(crate) fn admits(&self, field: &str, value: &str) -> bool {
        self.constraints.get(field).is_none_or(|constraint| constraint.admits(value))
    }

    /// The selector with one requirement.
    pub(crate) fn of(field: &str, is_negated: bool, value: String) -> Self {
        let constraint =
            if is_negated { Constraint::NoneOf([value].into()) } else { Constraint::Is(value) };
        Self { constraints: [(field.to_owned(), constraint)].into() }
    }

    /// Each requirement's field, whether it is negated, and its value.
    pub(crate) fn requirements(&self) -> Vec<(&str, bool, &str)> {
        let mut all = Vec::new();
        for (field, constraint) in &self.constraints {
            let mut add = |is_negated, value| all.push((field.as_str(), is_negated, value));
            match constraint {
                Constraint::Is(value) => add(false, value.as_str()),
                Constraint::NoneOf(values) => values.iter().for_each(|value| add(true, value)),
                Constraint::Contradiction => {
                    [false, true].into_iter().for_each(|is| add(is, "none"))
                }
            }
        }
        all
    }

    fn require(&mut self, field: String, constraint: Constraint) {
        let constraint = match self.constraints.remove(&field) {
            Some(earlier) => earlier.and(constraint),
            None => constraint,
        };
        self.constraints.insert(field, constraint);
    }

    fn parse(text: &str) -> Result<Self, Error> {
        check_length(text.len())?;
        let mut selector = Self::default();
        let mut escaped = false;
        let terms = text.split(|c| {
            let separates = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        });
        // A server skips the terms that have neither a field nor a value.
        for term in terms.filter(|term| !matches!(*term, "" | "=" | "==" | "!=")) {
            let (before, after) = term.split_once('=').ok_or_else(|| {
                Error::invalid_input(format!("{} has none of =, == and !=", quote(term)))
            })?;
            let (field, constraint) = match before.strip_suffix('!') {
                Some(field) => (field, Constraint::NoneOf([unescape(after)?].into())),
                None => {
                    (before, Constraint::Is(unescape(after.strip_prefix('=').unwrap_or(after))?))
                }
            };
            selector.require(field.to_owned(), constraint);
        }
        Ok(selector)
    }
}

impl Constraint {
    fn admits(&self, value: &str) -> bool {
        match self {
            Self::Is(required) => required == value,
            Self::NoneOf(excluded) => !excluded.contains(value),
            Self::Contradiction => false,
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::NoneOf(mut ours), Self::NoneOf(theirs)) => {
                ours.extend(theirs);
                Self::NoneOf(ours)
            }
            (Self::Is(value), other) | (other, Self::Is(value)) if other.admits(&value) => {
                Self::Is(value)
            }
            _ => Self::Contradiction,
        }
    }

    fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Contradiction, _) => true,
            (Self::Is(value), _) => other.admits(value),
            (Self::NoneOf(ours), Self::NoneOf(theirs)) => ours.is_superset(theirs),
            (Self::NoneOf(_), Self::Is(_) | Self::Contradiction) => false,
        }
    }
}

pub(crate) fn unescape(text: &str) -> Result<String, Error> {
    let mut value = String::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let literal = match c {
            '\\' => chars.next().filter(|next| ESCAPED.contains(next)),
            c => Some(c).filter(|c| !ESCAPED.contains(c)),
        };
        value.push(literal.ok_or_else(|| {
            Error::invalid_input(format!(
                r"in the value {}, each '\', ',' and '=' needs a backslash, and nothing else takes one",
                quote(text)
            ))
        })?);
    }
    Ok(value)
}

fn escape(value: &str) -> String {
    value
        .chars()
        .flat_map(|c| ESCAPED.contains(&c).then_some('\\').into_iter().chain([c]))
        .collect()
}

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text)
            .map_err(|error| error.during(format_args!("invalid field selector {}", quote(text))))
    }
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.requirements().into_iter().map(|(field, is_negated, value)| {
            format!("{field}{}={}", if is_negated { "!" } else { "" }, escape(value))
        });
        f.pad(&terms.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FieldSelector").field(&self.to_string()).finish()
    }
}
