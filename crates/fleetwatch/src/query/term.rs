//! One condition, and whether some values meet it.

use std::{cmp::Ordering, collections::BTreeSet, time::SystemTime};

use super::{Field, Value, measure::Measure, pattern::Pattern};
use crate::Error;

/// How many steps the regular expressions may take for one object.
const MAX_STEPS: usize = 1 << 27;

#[derive(Clone, Debug)]
pub(super) struct Term {
    /// As it was written.
    pub(super) text: String,
    pub(super) field: Field,
    pub(super) test: Test,
    /// If this is set, the term holds when no value passes the test. Otherwise it holds when any
    /// value does.
    pub(super) is_negated: bool,
    /// Whether an API server reads it as we do, if it offers the field.
    pub(super) is_plain: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Test {
    Present,
    OneOf(BTreeSet<String>),
    Order(fn(Ordering) -> bool, Measure),
    Pattern(Pattern),
}

/// What the terms share while they look at one object.
pub(super) struct Evaluation {
    /// `None` if the outcome must not depend on the time.
    now: Option<SystemTime>,
    steps_left: usize,
    /// Whether any value could be put in order. `None` if none has been tried.
    pub(super) has_ordered: Option<bool>,
}

impl Evaluation {
    pub(super) fn at(now: Option<SystemTime>) -> Self {
        Self { now, steps_left: MAX_STEPS, has_ordered: None }
    }
}

impl Term {
    pub(super) fn holds(
        &self,
        values: &[Value],
        evaluation: &mut Evaluation,
    ) -> Result<bool, Error> {
        for value in values {
            let elements = value.elements().filter(|_| !matches!(self.test, Test::Present));
            for value in elements.as_deref().unwrap_or(std::slice::from_ref(value)) {
                if self.passes(value, evaluation)? {
                    return Ok(!self.is_negated);
                }
            }
        }
        Ok(self.is_negated)
    }

    /// Whether it would compare a time with a duration, which is to ask how long ago that was.
    pub(super) fn takes_age(&self) -> bool {
        matches!(self.test, Test::Order(_, Measure { duration: Some(_), .. }))
    }

    pub(super) fn changes_with_time(&self) -> Error {
        Error::invalid_input(format!(
            "the term {} changes with time alone, so it works on a list but not on a watch; compare \
             a timestamp with a date instead",
            self.text
        ))
    }

    fn passes(&self, value: &Value, evaluation: &mut Evaluation) -> Result<bool, Error> {
        Ok(match &self.test {
            Test::Present => !(self.field.is_column() && value.is_placeholder()),
            Test::OneOf(texts) => texts.contains(value.as_str()),
            Test::Order(holds, bound) => {
                let ordering = self.order(value.measure(), *bound, evaluation)?;
                evaluation.has_ordered = evaluation.has_ordered.max(Some(ordering.is_some()));
                ordering.is_some_and(holds)
            }
            Test::Pattern(pattern) => {
                let steps = pattern.weight().saturating_mul(value.as_str().len());
                evaluation.steps_left = evaluation.steps_left.checked_sub(steps).ok_or_else(|| {
                    Error::invalid_input(format!(
                        "there is too much text for the regular expression of {}; search for plain \
                         text, or name a smaller field",
                        self.text
                    ))
                })?;
                pattern.is_match(value.as_str())
            }
        })
    }

    /// `None` if the two cannot be read as things of one kind.
    fn order(
        &self,
        value: Measure,
        bound: Measure,
        evaluation: &Evaluation,
    ) -> Result<Option<Ordering>, Error> {
        let mut pair = value.pair(bound);
        if let (None, Some(time), Some(bound)) = (pair, value.time, bound.duration) {
            let now = evaluation.now.ok_or_else(|| self.changes_with_time())?;
            let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            pair = Some((now.as_nanos().cast_signed() - time, bound));
        }
        Ok(pair.map(|(value, bound)| value.cmp(&bound)))
    }
}
