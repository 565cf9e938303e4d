//! The left side of a term.

use std::{fmt, str::FromStr, sync::Arc};

use super::JsonPath;
use crate::{Error, selector::quote};

const MAX_BYTES: usize = 1024;
const MAX_NESTING: usize = 8;
pub(super) const MAX_FIELDS: usize = 32;

/// Something that objects have, as a [`Filter`](crate::Filter) names it.
///
/// | Form | Meaning |
/// |---|---|
/// | `spec.containers[*].image` | A path in kubectl's JSONPath, without braces |
/// | `STATUS`, `NOMINATED_NODE` | A printed column, which the caller [supplies](super::Column) |
/// | `CLUSTER` | The member's name |
/// | `CLUSTER.labels.KEY` | One of the member's labels |
///
/// Unlike in kubectl, an index that is out of range or a value of another type skips only that
/// element, and a key in `['…']` may have dots. Fields display, and compare, as they were written.
#[derive(Clone)]
pub struct Field {
    text: Arc<str>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Path(JsonPath),
    Column,
    Cluster,
    ClusterLabel(Arc<str>),
}

/// What is wrong with some text, and how many of its bytes were left there.
pub(super) struct Mistake {
    left: usize,
    what: String,
}

impl Field {
    /// Parses up to 32 fields that are joined by commas.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidInput`](crate::Reason::InvalidInput), with the place of the mistake.
    pub fn list(text: &str) -> Result<Vec<Self>, Error> {
        let (mut fields, mut rest) = (Vec::new(), text.trim_start());
        let mistake = loop {
            match Self::take(&mut rest) {
                Ok(field) => fields.push(field),
                Err(mistake) => break mistake,
            }
            match rest.trim_start().strip_prefix(',') {
                Some(more) if fields.len() < MAX_FIELDS => rest = more.trim_start(),
                Some(more) => break Mistake::at(more, format!("the limit is {MAX_FIELDS} fields")),
                None if rest.trim_start().is_empty() => return Ok(fields),
                None => break Mistake::at(rest, "a comma has to come here"),
            }
        };
        Err(mistake.within("field", text))
    }

    /// The field as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it names a printed column.
    pub fn is_column(&self) -> bool {
        matches!(self.kind, Kind::Column)
    }

    /// Whether it is the member's name.
    pub fn is_cluster(&self) -> bool {
        matches!(self.kind, Kind::Cluster)
    }

    /// The key, if it is one of the member's labels.
    pub fn cluster_label(&self) -> Option<&str> {
        if let Kind::ClusterLabel(key) = &self.kind { Some(key) } else { None }
    }

    /// The keys that it follows, if it is a path that has nothing else.
    pub fn keys(&self) -> Option<Vec<&str>> {
        self.path()?.keys()
    }

    /// Whether one object can have several values for it, as with `[*]`.
    pub fn is_plural(&self) -> bool {
        self.path().is_some_and(JsonPath::is_plural)
    }

    pub(super) fn path(&self) -> Option<&JsonPath> {
        if let Kind::Path(path) = &self.kind { Some(path) } else { None }
    }

    /// Whether it is spelled as the fields that API servers offer are.
    pub(super) fn is_plain(&self) -> bool {
        let is_simple = |c: char| c.is_alphanumeric() || "._-/".contains(c);
        self.path().is_some() && !self.text.starts_with('.') && self.text.chars().all(is_simple)
    }

    /// Takes the field with which `rest` starts.
    pub(super) fn take(rest: &mut &str) -> Result<Self, Mistake> {
        let whole = *rest;
        let (text, after) = whole.split_at(length(whole)?);
        let is_column = text.starts_with(|c: char| c.is_alphanumeric() || "%#".contains(c))
            && !text.contains(char::is_lowercase);
        let kind = match text.strip_prefix("CLUSTER.labels.").map(|key| key.replace('\\', "")) {
            _ if text.is_empty() => return Err(Mistake::at(whole, "a path or a column has to come here")),
            _ if text == "CLUSTER" => Kind::Cluster,
            Some(key) if key == "fleetwatch.dev/cluster" => Kind::Cluster,
            Some(key) if !key.is_empty() => Kind::ClusterLabel(key.into()),
            _ if text.starts_with("CLUSTER.") => {
                return Err(Mistake::at(whole, "a member has only CLUSTER and CLUSTER.labels.KEY"));
            }
            _ if is_column => Kind::Column,
            _ => Kind::Path(JsonPath::in_query(text).map_err(|left| {
                let what = r#"this is not a step of a path, such as .key, [0], [*] or [?(@.key=="value")]"#;
                Mistake { left: left + after.len(), what: what.to_owned() }
            })?),
        };
        *rest = after;
        Ok(Self { text: text.into(), kind })
    }
}

/// How far it is to the first operator, space or comma outside brackets.
fn length(text: &str) -> Result<usize, Mistake> {
    let (mut open, mut quote, mut is_escaped) = (Vec::new(), None, false);
    for (at, c) in text.char_indices() {
        let mistake = |what: &str| Err(Mistake::at(&text[at..], what));
        match c {
            _ if at > MAX_BYTES => return mistake("a field has at most 1,024 bytes"),
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            _ if quote.is_some() => quote = quote.filter(|own| *own != c),
            '"' | '\'' if !open.is_empty() => quote = Some(c),
            '"' | '\'' => return mistake("a key is quoted only in brackets, as in ['key']"),
            '{' | '}' => return mistake("write the path without braces"),
            '[' | '(' if open.len() == MAX_NESTING => {
                return mistake("brackets nest at most 8 deep");
            }
            '[' | '(' => open.push(at),
            ']' | ')' if open.pop().is_none() => return mistake("this bracket was not opened"),
            _ if open.is_empty() && (c.is_whitespace() || ",=!<>~".contains(c)) => return Ok(at),
            _ => {}
        }
    }
    match open.first() {
        Some(at) => Err(Mistake::at(&text[*at..], "this bracket is not closed")),
        None => Ok(text.len()),
    }
}

impl Mistake {
    /// A mistake at the start of `rest`, which is the remainder of the text.
    pub(super) fn at(rest: &str, what: impl Into<String>) -> Self {
        Self { left: rest.len(), what: what.into() }
    }

    pub(super) fn within(self, noun: &str, text: &str) -> Error {
        let (before, rest) = text.split_at(text.len() - self.left);
        let place = match rest {
            "" => "at its end".to_owned(),
            _ => format!("at character {}, {}", before.chars().count() + 1, quote(rest)),
        };
        Error::invalid_input(format!("invalid {noun} {}: {place}: {}", quote(text), self.what))
    }
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let several = |_| Error::invalid_input(format!("{} is more than one field", quote(text)));
        <[Self; 1]>::try_from(Self::list(text)?).map(|[only]| only).map_err(several)
    }
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Field {}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Field").field(&self.text).finish()
    }
}
