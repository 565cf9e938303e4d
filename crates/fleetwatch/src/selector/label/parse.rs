//! The text form of a label selector.

use std::collections::BTreeSet;

use super::{Constraint, LabelSelector, syntax};
use crate::{Error, selector::quote};

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '<', '>'];

pub(super) fn selector(text: &str) -> Result<LabelSelector, Error> {
    let mut parser = Parser { rest: text.trim_start_matches(SPACE) };
    let mut selector = LabelSelector::default();
    if parser.rest.is_empty() {
        return Ok(selector);
    }
    loop {
        let (key, constraint) = parser.requirement()?;
        selector.require(key, constraint);
        if parser.rest.is_empty() {
            return Ok(selector);
        }
        parser.expect(",", "',' or the end")?;
    }
}

struct Parser<'a> {
    /// Never begins with a space.
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<(String, Constraint), Error> {
        let negated = self.accept("!");
        let key = syntax::key(self.word().ok_or_else(|| self.unexpected("a label key"))?)?;
        let constraint = if negated {
            Constraint::Absent
        } else if matches!(self.peek(), "" | ",") {
            Constraint::exists()
        } else if self.accept("=") || self.accept("==") {
            Constraint::OneOf([self.value()?].into())
        } else if self.accept("!=") {
            Constraint::none_of([self.value()?].into())
        } else if self.accept("in") {
            Constraint::OneOf(self.set()?)
        } else if self.accept("notin") {
            Constraint::none_of(self.set()?)
        } else if self.accept(">") {
            Constraint::above(self.bound()?)
        } else if self.accept("<") {
            Constraint::below(self.bound()?)
        } else {
            return Err(self.unexpected("one of =, ==, !=, in, notin, > and <"));
        };
        Ok((key, constraint))
    }

    fn value(&mut self) -> Result<String, Error> {
        syntax::value(self.word().unwrap_or_default())
    }

    /// A bound must also be a label value, so it has no sign.
    fn bound(&mut self) -> Result<i64, Error> {
        let value = self.value()?;
        value.parse().map_err(|_| {
            Error::invalid_input(format!("> and < take a 64-bit integer, not {}", quote(&value)))
        })
    }

    fn set(&mut self) -> Result<BTreeSet<String>, Error> {
        self.expect("(", "'('")?;
        let mut values = BTreeSet::from([self.value()?]);
        while self.accept(",") {
            values.insert(self.value()?);
        }
        self.expect(")", "',' or ')'")?;
        Ok(values)
    }

    /// The next token, which is empty at the end.
    fn peek(&self) -> &'a str {
        let length = if self.rest.starts_with("==") || self.rest.starts_with("!=") {
            2
        } else if self.rest.starts_with(SYMBOLS) {
            1
        } else {
            let is_boundary = |c| SPACE.contains(&c) || SYMBOLS.contains(&c);
            self.rest.find(is_boundary).unwrap_or(self.rest.len())
        };
        &self.rest[..length]
    }

    fn accept(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.rest = self.rest[token.len()..].trim_start_matches(SPACE);
        }
        found
    }

    fn expect(&mut self, token: &str, expected: &str) -> Result<(), Error> {
        if self.accept(token) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    /// `in` and `notin` are not reserved: they are words wherever a word can stand.
    fn word(&mut self) -> Option<&'a str> {
        let token = self.peek();
        (!token.is_empty() && !token.starts_with(SYMBOLS) && self.accept(token)).then_some(token)
    }

    fn unexpected(&self, expected: &str) -> Error {
        let found = match self.peek() {
            "" => "the end".to_owned(),
            token => quote(token),
        };
        Error::invalid_input(format!("expected {expected}, found {found}"))
    }
}
