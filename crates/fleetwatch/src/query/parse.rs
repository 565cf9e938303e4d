//! From the text of a query to its terms.

use std::{cmp::Ordering, collections::BTreeSet};

use super::{
    Field,
    field::{MAX_FIELDS, Mistake},
    measure::Measure,
    pattern::Pattern,
    term::{Term, Test},
};
use crate::selector::unescape;

/// Plain terms do not count, since a server takes any number of them.
const MAX_TERMS: usize = 32;

/// The states of all regular expressions together.
const MAX_WEIGHT: usize = 4096;

/// A regular expression about members weighs this many times as much, because it runs for every
/// member on every request.
const MEMBER_WEIGHT: usize = 16;

/// An operator that starts with another one, as `<=` does, comes before that one.
const OPERATORS: [(&str, Operator); 11] = [
    ("==", Operator::Equal { is_negated: false }),
    ("=", Operator::Equal { is_negated: false }),
    ("!=", Operator::Equal { is_negated: true }),
    ("~=", Operator::Match { is_negated: false }),
    ("!~", Operator::Match { is_negated: true }),
    ("<=", Operator::Order(Ordering::is_le)),
    ("<", Operator::Order(Ordering::is_lt)),
    (">=", Operator::Order(Ordering::is_ge)),
    (">", Operator::Order(Ordering::is_gt)),
    ("in", Operator::In { is_negated: false }),
    ("notin", Operator::In { is_negated: true }),
];

#[derive(Clone, Copy)]
enum Operator {
    Equal { is_negated: bool },
    In { is_negated: bool },
    Match { is_negated: bool },
    Order(fn(Ordering) -> bool),
}

struct Parser<'a> {
    rest: &'a str,
}

pub(super) fn terms(text: &str) -> Result<Vec<Term>, Mistake> {
    let (mut parser, mut terms) = (Parser { rest: text }, Vec::<Term>::new());
    let (mut fields, mut counted, mut weight) = (BTreeSet::new(), 0, 0);
    while parser.skip_empty_terms() {
        let start = parser.rest;
        let term = parser.term()?;
        fields.insert(term.field.to_string());
        counted += usize::from(!term.is_plain);
        if let Test::Pattern(pattern) = &term.test {
            let is_member = term.field.is_cluster() || term.field.cluster_label().is_some();
            weight += pattern.weight() * if is_member { MEMBER_WEIGHT } else { 1 };
        }
        if counted > MAX_TERMS {
            return Err(Mistake::at(start, format!("a query has at most {MAX_TERMS} terms")));
        }
        if fields.len() > MAX_FIELDS {
            return Err(Mistake::at(start, format!("a query has at most {MAX_FIELDS} fields")));
        }
        if weight > MAX_WEIGHT {
            return Err(Mistake::at(start, "the regular expressions are past their limit of size"));
        }
        terms.push(term);
    }
    Ok(terms)
}

impl<'a> Parser<'a> {
    /// A server skips the terms that have neither a field nor a value. Returns whether one follows.
    fn skip_empty_terms(&mut self) -> bool {
        loop {
            let (term, more) = self.rest.split_once(',').unwrap_or((self.rest, ""));
            if self.rest.is_empty() || !matches!(term.trim(), "" | "=" | "==" | "!=") {
                return !self.rest.is_empty();
            }
            self.rest = more;
        }
    }

    fn term(&mut self) -> Result<Term, Mistake> {
        let start = self.rest;
        let is_absence = self.accept("!");
        self.skip_spaces();
        let field = Field::take(&mut self.rest)?;
        // On a server spaces are a part of the field, or of the value.
        let mut is_plain = field.is_plain()
            && self.rest.starts_with(['=', '!'])
            && start.starts_with(field.as_str());
        let (test, is_negated) = if is_absence || self.is_at_end() {
            is_plain = false;
            (Test::Present, is_absence)
        } else {
            let operator = OPERATORS.iter().find(|(sign, _)| self.accept(sign));
            let expected = "one of = == != in notin < <= > >= ~= !~ has to come here";
            let (_, operator) = operator.ok_or_else(|| Mistake::at(self.rest, expected))?;
            is_plain &= matches!(operator, Operator::Equal { .. });
            match *operator {
                Operator::Equal { is_negated } => {
                    (Test::OneOf(self.equal(&mut is_plain)?), is_negated)
                }
                Operator::In { is_negated } => (Test::OneOf(self.set()?), is_negated),
                Operator::Match { is_negated } => (Test::Pattern(self.pattern()?), is_negated),
                Operator::Order(holds) => (Test::Order(holds, self.bound()?), false),
            }
        };
        let text = start[..start.len() - self.rest.len()].to_owned();
        if !self.is_at_end() {
            return Err(Mistake::at(self.rest.trim_start(), "a comma has to come here"));
        }
        Ok(Term { text, field, test, is_negated, is_plain })
    }

    /// The texts that the value of `=` or `!=` stands for.
    fn equal(&mut self, is_plain: &mut bool) -> Result<BTreeSet<String>, Mistake> {
        let start = self.rest;
        match self.quoted() {
            Ok(Some(inside)) if self.is_at_end() => {
                // To a server the quotes are a part of the value, so that value matches too.
                let written = &start[..start.len() - self.rest.len()];
                let was_plain = std::mem::take(is_plain);
                let literal = unescape(written).ok().filter(|_| was_plain);
                return Ok(literal.into_iter().chain([unquote(inside)]).collect());
            }
            Ok(Some(_)) if !*is_plain => {
                return Err(Mistake::at(self.rest, "a comma has to come here"));
            }
            Err(mistake) if !*is_plain => return Err(mistake),
            _ => self.rest = start,
        }
        // A server would take what follows the comma for a term, if it has an equals sign.
        let written = self.bare(|bracketed| !(*is_plain && bracketed.contains('=')));
        if *is_plain && let Ok(value) = unescape(written) {
            return Ok([value].into());
        }
        *is_plain = false;
        let value = one_value(written, start)?;
        if written.starts_with(['~', '=', '>'])
            || (written.starts_with('<') && !value.ends_with('>'))
        {
            let what = "the operators are = == != <= >= ~= and !~; quote a value that starts so";
            return Err(Mistake::at(start, what));
        }
        let mut chars = value.chars();
        let literal = std::iter::from_fn(|| match chars.next()? {
            '\\' => Some(chars.next().filter(|next| r"\,=".contains(*next))),
            other => Some(Some(other)),
        });
        let value = literal.collect::<Option<String>>();
        Ok([value.ok_or_else(|| Mistake::at(start, "quote a value that has a backslash"))?].into())
    }

    fn set(&mut self) -> Result<BTreeSet<String>, Mistake> {
        self.skip_spaces();
        let (start, mut values) = (self.rest, BTreeSet::new());
        if !self.accept("(") {
            return Err(Mistake::at(start, "a list such as (a,b) has to come here"));
        }
        loop {
            let value = match self.quoted()? {
                Some(inside) => unquote(inside),
                None => {
                    match self.take(self.rest.find([',', ')']).unwrap_or(self.rest.len())).trim() {
                        "" => {
                            return Err(Mistake::at(
                                self.rest,
                                r#"a value has to come here, or "" for an empty one"#,
                            ));
                        }
                        value => value.to_owned(),
                    }
                }
            };
            values.insert(value);
            if self.accept(")") {
                return Ok(values);
            } else if !self.accept(",") {
                return Err(Mistake::at(start, "this bracket is not closed"));
            }
        }
    }

    fn pattern(&mut self) -> Result<Pattern, Mistake> {
        let (start, text) = self.operand()?;
        Pattern::new(text).map_err(|error| {
            Mistake::at(start, format!("this regular expression cannot be used: {error}"))
        })
    }

    fn bound(&mut self) -> Result<Measure, Mistake> {
        let (start, text) = self.operand()?;
        let what = "order takes a number, a quantity such as 1Gi, a duration such as 1h, or a time \
                    such as 2026-01-31T12:00:00Z";
        Some(Measure::of(text))
            .filter(|own| !own.is_empty())
            .ok_or_else(|| Mistake::at(start, what))
    }

    /// Where a value starts, and its text with any backslashes.
    fn operand(&mut self) -> Result<(&'a str, &'a str), Mistake> {
        self.skip_spaces();
        let start = self.rest;
        Ok((start, self.quoted()?.map_or_else(|| one_value(self.bare(|_| true), start), Ok)?))
    }

    /// Takes a value in quotes, if one comes next, and returns what is between them.
    fn quoted(&mut self) -> Result<Option<&'a str>, Mistake> {
        let start = self.rest.trim_start();
        let Some(quote) = start.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
            return Ok(None);
        };
        let closing = unescaped(&start[1..]).find(|(_, c)| *c == quote);
        let (length, _) = closing.ok_or_else(|| Mistake::at(start, "this quote is not closed"))?;
        self.rest = &start[length + 2..];
        Ok(Some(&start[1..][..length]))
    }

    /// Takes the text up to the next comma. A comma between brackets is passed over if `shields`
    /// accepts the text between them.
    fn bare(&mut self, shields: impl Fn(&str) -> bool) -> &'a str {
        let (mut depth, mut comma) = (0_usize, None);
        for (at, c) in unescaped(self.rest) {
            match (c, comma) {
                ('(' | '[' | '{', _) => depth += 1,
                (')' | ']' | '}', Some(first)) if depth == 1 && !shields(&self.rest[first..at]) => {
                    break;
                }
                (')' | ']' | '}', _) => {
                    depth = depth.saturating_sub(1);
                    comma = comma.filter(|_| depth > 0);
                }
                (',', _) if depth == 0 => return self.take(at),
                (',', None) => comma = Some(at),
                // Looking further for a closing bracket would make a long query's parsing quadratic.
                (_, Some(first)) if at > first + 256 => break,
                _ => {}
            }
        }
        self.take(comma.unwrap_or(self.rest.len()))
    }

    fn is_at_end(&self) -> bool {
        self.rest.trim_start().chars().next().is_none_or(|next| next == ',')
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start();
    }

    fn accept(&mut self, sign: &str) -> bool {
        self.skip_spaces();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }
}

/// Refuses a value without quotes that looks like two terms. `rest` is the query from its start on.
fn one_value<'a>(written: &'a str, rest: &str) -> Result<&'a str, Mistake> {
    let lower = written.to_ascii_lowercase();
    match [" and ", " or ", "&&", "||"].iter().filter_map(|word| lower.find(word)).min() {
        Some(at) => Err(Mistake::at(
            rest[at..].trim_start(),
            "join terms with a comma, and alternatives as in `in (a,b)`; or else quote the value",
        )),
        None => Ok(written.trim()),
    }
}

/// The characters that are neither a backslash nor after one, with their places.
fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut is_escaped = false;
    text.char_indices().filter(move |(_, c)| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = *c == '\\' && !was_escaped;
        !was_escaped && !is_escaped
    })
}

/// In quotes, a backslash escapes only a quote or another backslash.
fn unquote(inside: &str) -> String {
    let mut chars = inside.chars().peekable();
    let literal = std::iter::from_fn(|| {
        let c = chars.next()?;
        Some(chars.next_if(|next| c == '\\' && matches!(next, '\\' | '"' | '\'')).unwrap_or(c))
    });
    literal.collect()
}
