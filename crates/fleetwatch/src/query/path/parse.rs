//! From the text of a path to its steps. `None` is a syntax error.

use serde::Serialize;

use super::{Dialect, JsonPath, Step};

/// Well beyond the deepest useful path: a quoted key, in a union, in a filter.
const MAX_NESTING: usize = 8;

const ENDS_A_NAME: [char; 12] = [' ', '\t', '\r', '\n', '.', ',', '[', ']', '$', '@', '{', '}'];
const OPERATOR: [char; 4] = ['!', '<', '>', '='];

/// The error is how many bytes were left at the step that is wrong.
pub(super) fn path(text: &str, nesting: usize, dialect: Dialect) -> Result<JsonPath, usize> {
    if nesting > MAX_NESTING {
        return Err(text.len());
    }
    let mut parser = Parser { rest: text, nesting: nesting + 1, dialect, steps: Vec::new() };
    // The server wraps the path in braces, so a closing one ends it early.
    let goes_on = |next: &char| *next != '}' || dialect == Dialect::Query;
    while let Some(next) = parser.rest.chars().next().filter(goes_on) {
        let left = parser.rest.len();
        parser.step(next).filter(|()| parser.is_usable()).ok_or(left)?;
    }
    Ok(JsonPath { steps: parser.steps.into() })
}

struct Parser<'a> {
    rest: &'a str,
    nesting: usize,
    dialect: Dialect,
    steps: Vec<Step>,
}

impl<'a> Parser<'a> {
    fn step(&mut self, next: char) -> Option<()> {
        let step = match next {
            ' ' | '@' | '$' => {
                self.take(1);
                return Some(());
            }
            '.' if self.accept("..") => {
                if matches!(self.steps.last(), Some(Step::Descend)) {
                    return None;
                }
                if !self.rest.starts_with(is_word_character) {
                    Step::Descend
                } else {
                    self.steps.push(Step::Descend);
                    self.member()
                }
            }
            '.' => {
                self.take(1);
                self.member()
            }
            '[' if self.accept("[?(") => self.filter()?,
            '[' => {
                let (inside, rest) = self.rest[1..].split_once(']')?;
                self.rest = rest;
                return self.subscript(inside);
            }
            '"' | '\'' => literal(self.string(next)?)?,
            '+' | '-' | '0'..='9' => {
                let digits = self.rest[1..].find(|c: char| c != '.' && !c.is_ascii_digit());
                let number = self.take(digits.map_or(self.rest.len(), |length| length + 1));
                match number.parse::<i64>() {
                    Ok(integer) => literal(integer)?,
                    Err(_) => literal(number.parse::<f64>().ok()?)?,
                }
            }
            next if is_word_character(next) => {
                let word = self.take(self.rest.find(ENDS_A_NAME).unwrap_or(self.rest.len()));
                word.parse::<bool>().map_or(Some(Step::Word), literal)?
            }
            _ => return None,
        };
        self.steps.push(step);
        Some(())
    }

    /// Whether the last step is one that the dialect takes.
    fn is_usable(&self) -> bool {
        self.dialect == Dialect::Server
            || match &self.steps[..] {
                [.., Step::Word] => false,
                [before @ .., Step::Literal(_)] => before.is_empty() && self.nesting > 1,
                [.., Step::Member(key)] => !key.is_empty(),
                [.., Step::Slice { stride, .. }] => *stride > 0,
                [.., Step::Compare { operator, .. }] => {
                    matches!(&**operator, "==" | "!=" | "<" | "<=" | ">" | ">=")
                }
                _ => true,
            }
    }

    fn member(&mut self) -> Step {
        let length = find_unescaped(self.rest, &ENDS_A_NAME).unwrap_or(self.rest.len());
        match self.take(length) {
            "*" => Step::Wildcard,
            name => Step::Member(name.replace('\\', "")),
        }
    }

    fn string(&mut self, quote: char) -> Option<String> {
        self.take(1);
        let inside = self.take(find_unescaped(self.rest, &[quote])?);
        self.take(1);
        // Go's common escapes are JSON's.
        let json = match quote {
            '"' => format!("\"{inside}\""),
            _ => format!("\"{}\"", inside.replace("\\'", "'").replace('"', "\\\"")),
        };
        serde_json::from_str(&json).ok()
    }

    fn filter(&mut self) -> Option<Step> {
        // Only the first string can hide a parenthesis.
        let mut end = self.rest.find([')', '"', '\''])?;
        if let Some(quote) = self.rest[end..].chars().next().filter(|c| *c != ')') {
            end += find_unescaped(&self.rest[end + 1..], &[quote])? + 1;
            end += self.rest[end..].find(')')?;
        }
        let test = self.take(end);
        self.accept(")]").then_some(())?;

        let (left, rest) = test.split_at(test.find(OPERATOR).unwrap_or(test.len()));
        let right = rest.trim_start_matches(OPERATOR);
        if left.is_empty() || right.is_empty() {
            return self.inner(test).map(Step::Exists);
        }
        Some(Step::Compare {
            left: self.inner(left)?,
            operator: rest[..rest.len() - right.len()].to_owned(),
            right: self.inner(right)?,
        })
    }

    /// Takes what stands between square brackets.
    fn subscript(&mut self, text: &str) -> Option<()> {
        let quoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
        let step = match (quoted('\''), self.dialect) {
            _ if text.contains(',') => {
                let parts = text.split(',').map(|part| format!("[{}]", part.trim_matches(' ')));
                Step::Union(parts.map(|part| self.inner(&part)).collect::<Option<_>>()?)
            }
            (Some(key), Dialect::Server) if !key.contains('\'') => {
                let mut inner = Parser { rest: &format!(".{key}"), steps: Vec::new(), ..*self };
                while let Some(next) = inner.rest.chars().next().filter(|next| *next != '}') {
                    inner.step(next)?;
                }
                self.steps.extend(inner.steps);
                return Some(());
            }
            (key, Dialect::Query) if let Some(key) = key.or_else(|| quoted('"')) => {
                Step::Member(key.replace('\\', ""))
            }
            _ => positions(text)?,
        };
        self.steps.push(step);
        Some(())
    }

    fn inner(&self, text: &str) -> Option<JsonPath> {
        path(text, self.nesting, self.dialect).ok()
    }

    fn accept(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }
}

/// An index, a slice or a star.
fn positions(text: &str) -> Option<Step> {
    let text = if text == "*" { ":" } else { text };
    let numbers = text.split(':').map(|number| match number {
        "" => Some(None),
        number => number.parse().ok().filter(|_| !number.starts_with('+')).map(Some),
    });
    Some(match *numbers.collect::<Option<Vec<Option<i64>>>>()? {
        [index] => Step::Index(index.unwrap_or(0)),
        [start, end] => Step::Slice { start: start.unwrap_or(0), end, stride: 1 },
        [start, end, stride] => {
            Step::Slice { start: start.unwrap_or(0), end, stride: stride.unwrap_or(1) }
        }
        _ => return None,
    })
}

fn literal(value: impl Serialize) -> Option<Step> {
    serde_json::value::to_raw_value(&value).ok().map(Step::Literal)
}

fn is_word_character(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

fn find_unescaped(text: &str, wanted: &[char]) -> Option<usize> {
    let mut escaped = false;
    text.find(|c| {
        let found = !escaped && wanted.contains(&c);
        escaped = c == '\\' && !escaped;
        found
    })
}
