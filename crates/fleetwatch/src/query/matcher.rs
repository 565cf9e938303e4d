//! A filter at work on many objects.

use std::{sync::Arc, time::SystemTime};

use super::{
    Column, Field, Reader,
    reader::Columns,
    term::{Evaluation, Term, Test},
};
use crate::{Error, Object, Projection};

/// A [`Filter`](crate::Filter) that is ready for the objects of one resource.
///
/// It looks at names and labels first, and unpacks only what its fields need. Times are compared
/// with the moment at which it was made.
#[derive(Clone, Debug)]
pub struct Matcher {
    terms: Arc<[Term]>,
    /// For each term, the place of its field in the reader.
    slots: Vec<usize>,
    /// For each term, whether any of the values that it has tried to put in order could be.
    has_ordered: Vec<Option<bool>>,
    reader: Reader,
    now: Option<SystemTime>,
    /// Whether the terms about the body hold for the values that the reader has now. It is reused
    /// while the next objects have the same values.
    verdict: Option<bool>,
}

impl Matcher {
    pub(super) fn new(terms: Arc<[Term]>, columns: Columns<'_>) -> Result<Self, Error> {
        let (mut fields, mut slots) = (Vec::new(), Vec::new());
        for Term { field, test, .. } in &*terms {
            let field = (field, field.path().is_none() || !matches!(test, Test::Present));
            slots.push(fields.iter().position(|own| *own == field).unwrap_or(fields.len()));
            fields.extend((slots.last() == Some(&fields.len())).then_some(field));
        }
        let reader = Reader::with(fields.into_iter(), columns)?;
        let (has_ordered, now) = (vec![None; terms.len()], Some(SystemTime::now()));
        let matcher = Self { terms, slots, has_ordered, reader, now, verdict: None };
        let is_odd = |term: &&Term| matches!(term.test, Test::Order(..)) && !term.takes_age();
        if let Some(Term { text, .. }) = matcher.terms_on_ages().find(is_odd) {
            return Err(Error::invalid_input(format!(
                "{text} needs a duration, such as 90s, 1h or 7d"
            )));
        }
        Ok(matcher)
    }

    /// Makes it refuse what changes with time alone, since no event would tell of that change.
    ///
    /// # Errors
    ///
    /// If it has such a term. Whether another path holds times shows only in the objects, so
    /// [`matches`](Self::matches) can still fail if it [may take an age](Self::may_take_age).
    #[doc(hidden)]
    pub fn for_watch(self) -> Result<Self, Error> {
        let is_timestamp =
            |term: &&Term| term.takes_age() && term.field.as_str().ends_with("Timestamp");
        let on_ages = self.terms_on_ages().filter(|term| !matches!(term.test, Test::Present));
        if let Some(term) = on_ages.chain(self.terms.iter().filter(is_timestamp)).next() {
            return Err(term.changes_with_time());
        }
        Ok(Self { now: None, verdict: None, ..self })
    }

    /// Whether it puts some field in order with a duration.
    #[doc(hidden)]
    pub fn may_take_age(&self) -> bool {
        self.terms.iter().any(Term::takes_age)
    }

    /// Whether `object` meets every term.
    ///
    /// # Errors
    ///
    /// If a path or the regular expressions would
    /// take too many steps. For a short regular expression, the limit is 4 MiB of text.
    pub fn matches(&mut self, object: &Object) -> Result<bool, Error> {
        let mut evaluation = Evaluation::at(self.now);
        self.reader.read_header(object);
        if !self.all_hold(true, &mut evaluation)? {
            return Ok(false);
        }
        let last = self.verdict.take();
        let verdict = match (self.reader.read_body(object)?, last) {
            (false, Some(verdict)) => verdict,
            _ => self.all_hold(false, &mut evaluation)?,
        };
        Ok(*self.verdict.insert(verdict))
    }

    /// As [`Reader::rebind`].
    ///
    /// # Errors
    ///
    /// As that method.
    #[doc(hidden)]
    pub fn rebind(
        &mut self,
        columns: impl Fn(&Field) -> Result<Option<Column>, Error>,
    ) -> Result<(), Error> {
        self.verdict = None;
        self.reader.rebind(columns)
    }

    /// As [`Reader::dropped_by`].
    #[doc(hidden)]
    pub fn dropped_by(&self, projection: &Projection) -> Option<&Field> {
        self.reader.dropped_by(projection)
    }

    /// As [`Reader::unseen`].
    #[doc(hidden)]
    pub fn unseen(&self) -> impl Iterator<Item = &Field> {
        self.reader.unseen()
    }

    /// The terms such as `a>1` that have met values, but none of a kind that they can compare.
    #[doc(hidden)]
    pub fn unordered(&self) -> impl Iterator<Item = &str> {
        let terms = self.terms.iter().zip(&self.has_ordered);
        terms.filter(|(_, has)| **has == Some(false)).map(|(term, _)| term.text.as_str())
    }

    fn all_hold(&mut self, of_header: bool, evaluation: &mut Evaluation) -> Result<bool, Error> {
        for ((term, &at), has_ordered) in
            self.terms.iter().zip(&self.slots).zip(&mut self.has_ordered)
        {
            if self.reader.is_header(at) == of_header {
                let holds = term.holds(self.reader.values(at), evaluation)?;
                *has_ordered = evaluation.has_ordered.take().max(*has_ordered);
                if !holds {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn terms_on_ages(&self) -> impl Iterator<Item = &Term> {
        let terms = self.terms.iter().zip(&self.slots);
        terms.filter(|(_, at)| self.reader.column(**at).is_age).map(|(term, _)| term)
    }
}
