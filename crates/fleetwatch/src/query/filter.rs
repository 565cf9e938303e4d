//! A parsed query.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use super::{
    Field, Matcher, Value, parse,
    term::{Evaluation, Term, Test},
};
use crate::{Error, FieldSelector, Object, selector::check_length};

/// Conditions on any fields of an object, all of which must hold. The default has none.
///
/// ```
/// use fleetwatch::{Filter, Informer};
///
/// # fn example(pods: Informer) -> Result<(), fleetwatch::Error> {
/// let filter: Filter = "spec.containers[*].image~=log4j,status.phase notin (Succeeded,Failed)".parse()?;
/// let events = pods.events().matching(move |pod| filter.matches(pod).unwrap_or(false));
/// # Ok(())
/// # }
/// ```
///
/// Terms are joined by commas. Each starts with a field, which is `CLUSTER` for the member's name, or a
/// path in kubectl's JSONPath without braces.
///
/// | Term | Holds if |
/// |---|---|
/// | `F=v`, `F==v`, `F in (a,b)` | Any value of the field has that text |
/// | `F!=v`, `F notin (a,b)` | None has |
/// | `F~=re`, `F!~re` | A regular expression finds something in any value, or in none |
/// | `F<v`, `F<=v`, `F>v`, `F>=v` | Any value is in that order, as a number, quantity, duration or time |
/// | `F`, `!F` | The field has a value, or has none |
///
/// An array counts as its elements, and `null` as no value. A time is compared with a duration by
/// how long ago it was. A value may be in single or double quotes. Regular expressions have no
/// look-around, back-references or Unicode classes, and take linear time.
///
/// A term such as `status.phase=Running` is *plain*: it is read as a [`FieldSelector`] reads it, so
/// its spaces count. A query has at most 64 KiB, 32 fields, and 32 terms that are not plain.
/// Filters compare by their text, and are cheap to clone.
#[derive(Clone, Default)]
pub struct Filter {
    terms: Arc<[Term]>,
}

impl Filter {
    /// Whether there are no terms, so that everything matches.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// The field of each term.
    #[doc(hidden)]
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.terms.iter().map(|term| &term.field)
    }

    /// Whether one object matches. For many, a [`matcher`](Self::matcher) is much quicker.
    ///
    /// # Errors
    ///
    /// If it names a column or a member's label, and otherwise as [`Matcher::matches`].
    pub fn matches(&self, object: &Object) -> Result<bool, Error> {
        self.matcher()?.matches(object)
    }

    /// Prepares it for many objects of one resource.
    ///
    /// # Errors
    ///
    /// If it names a column or a member's label.
    pub fn matcher(&self) -> Result<Matcher, Error> {
        self.matcher_with(|_| Ok(None))
    }

    /// Prepares it for many objects of one resource, with `columns` as `Reader::new`
    /// takes them. A test of a path's presence is always of the path itself.
    ///
    /// # Errors
    ///
    /// As that method, and if a column of ages is put in order with anything but a duration.
    #[doc(hidden)]
    pub fn matcher_with(
        &self,
        columns: impl Fn(&Field) -> Result<Option<super::Column>, Error>,
    ) -> Result<Matcher, Error> {
        Matcher::new(Arc::clone(&self.terms), &columns)
    }

    /// Whether it matches, where each field has the text that `value` gives or none. This decides
    /// the terms about a member.
    #[doc(hidden)]
    pub fn matches_text<'a>(&self, value: impl Fn(&Field) -> Option<&'a str>) -> bool {
        self.terms.iter().all(|term| {
            let value = value(&term.field).map(Value::text);
            term.holds(value.as_slice(), &mut Evaluation::at(None)).unwrap_or(false)
        })
    }

    /// For each term with `=`, `!=`, `in` or `notin`, its values and whether it is one of the
    /// two that are negated.
    #[doc(hidden)]
    pub fn sets(&self) -> impl Iterator<Item = (&BTreeSet<String>, bool)> {
        self.terms.iter().filter_map(|term| match &term.test {
            Test::OneOf(values) => Some((values, term.is_negated)),
            _ => None,
        })
    }

    /// The filter that matches what both match.
    #[must_use]
    pub fn and(self, other: &Self) -> Self {
        Self { terms: self.terms.iter().chain(&*other.terms).cloned().collect() }
    }

    /// Removes the terms whose field is `wanted`, and returns them as a filter of their own.
    #[doc(hidden)]
    pub fn split_off(&mut self, wanted: impl Fn(&Field) -> bool) -> Self {
        Self { terms: self.take(|term| wanted(&term.field)).into() }
    }

    /// Removes the plain terms whose field is `wanted`, and returns them as a server would take
    /// them. That means the same for a field which has exactly one value.
    #[doc(hidden)]
    pub fn split_plain(&mut self, wanted: impl Fn(&str) -> bool) -> FieldSelector {
        let mut selector = FieldSelector::default();
        for term in self.take(|term| term.is_plain && wanted(term.field.as_str())) {
            let Test::OneOf(values) = term.test else { continue };
            let each = |value| FieldSelector::of(term.field.as_str(), term.is_negated, value);
            selector = values.into_iter().map(each).fold(selector, FieldSelector::and);
        }
        selector
    }

    fn take(&mut self, wanted: impl Fn(&Term) -> bool) -> Vec<Term> {
        if !self.terms.iter().any(&wanted) {
            return Vec::new();
        }
        let (taken, left): (_, Vec<_>) = self.terms.iter().cloned().partition(wanted);
        self.terms = left.into();
        taken
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check_length(text.len()).map_err(|error| error.during("invalid query"))?;
        let terms = parse::terms(text).map_err(|mistake| mistake.within("query", text))?;
        Ok(Self { terms: terms.into() })
    }
}

/// Fails if one of the selector's fields is not a valid path.
impl TryFrom<&FieldSelector> for Filter {
    type Error = Error;

    fn try_from(selector: &FieldSelector) -> Result<Self, Error> {
        let terms = selector.requirements().into_iter().map(|(field, is_negated, value)| {
            let text = FieldSelector::of(field, is_negated, value.to_owned()).to_string();
            let test = Test::OneOf([value.to_owned()].into());
            Ok(Term { text, field: field.parse()?, test, is_negated, is_plain: true })
        });
        Ok(Self { terms: terms.collect::<Result<_, Error>>()? })
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.terms.iter().map(|term| &term.text).eq(other.terms.iter().map(|term| &term.text))
    }
}

impl Eq for Filter {}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.terms.iter().map(|term| term.text.as_str())).join(","))
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filter").field(&self.to_string()).finish()
    }
}
