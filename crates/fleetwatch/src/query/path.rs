//! The JSONPath dialect of Kubernetes, evaluated on JSON text without building a tree.

mod evaluate;
mod parse;
#[cfg(test)]
mod tests;

use std::{str::FromStr, sync::Arc};

use serde_json::value::RawValue;

use crate::{Error, object::Json, object::Outline, selector::quote};

/// A union of more keys or indexes reads all of its parent.
const MAX_BRANCHES: usize = 8;

/// A path as a CRD's printer column spells it, read as an API server reads it.
///
/// ```
/// use fleetwatch::internal::{Json, JsonPath};
///
/// let path: JsonPath = r#".conditions[?(@.type=="Ready")].status"#.parse()?;
/// let status = Json::new(br#"{"conditions":[{"type":"Ready","status":"True"}]}"#);
/// assert_eq!(path.first(status).and_then(Json::text).as_deref(), Some("True"));
/// # Ok::<(), fleetwatch::Error>(())
/// ```
///
/// The dialect predates RFC 9535. Dots are escaped with a backslash, even inside `['…']`, and a bad
/// index or a comparison of unlike types fails the whole path instead of skipping one element.
///
/// Two departures from the server are deliberate. A wildcard on a string selects nothing, where the
/// server selects its bytes as numbers; and members come in the document's order, not a random one.
#[derive(Clone, Debug)]
pub struct JsonPath {
    steps: Arc<[Step]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    Server,
    /// The dialect of queries. An element that does not fit is skipped instead of failing the path,
    /// and a step that could never match is a syntax error.
    Query,
}

/// Turns one list of nodes into the next.
#[derive(Debug)]
enum Step {
    Member(String),
    Wildcard,
    Descend,
    Slice {
        start: i64,
        end: Option<i64>,
        stride: i64,
    },
    Index(i64),
    Union(Vec<JsonPath>),
    Exists(JsonPath),
    Compare {
        left: JsonPath,
        operator: String,
        right: JsonPath,
    },
    Literal(Box<RawValue>),
    /// A bare word, which parses but never evaluates.
    Word,
}

impl JsonPath {
    /// The first node that the path selects, unless it selects none or fails.
    pub fn first<'a>(&'a self, root: Json<'a>) -> Option<Json<'a>> {
        evaluate::select(self, root, Dialect::Server)?.first().copied()
    }

    /// Parses a path of a query. The error is how many bytes were left at the step that is wrong.
    pub(super) fn in_query(text: &str) -> Result<Self, usize> {
        let dot = if text.starts_with(['.', '$', '[']) { "" } else { "." };
        parse::path(&format!("{dot}{text}"), 0, Dialect::Query).map_err(|left| left.min(text.len()))
    }

    /// Every node that a path of a query selects. `None` if that takes too much work.
    pub(super) fn all<'a>(&'a self, root: Json<'a>) -> Option<Vec<Json<'a>>> {
        evaluate::select(self, root, Dialect::Query)
    }

    /// Its keys, if it has nothing else.
    pub(super) fn keys(&self) -> Option<Vec<&str>> {
        let steps = self.steps.iter();
        steps
            .map(|step| if let Step::Member(key) = step { Some(key.as_str()) } else { None })
            .collect()
    }

    /// Whether it can select several nodes.
    pub(super) fn is_plural(&self) -> bool {
        !self.steps.iter().all(|step| matches!(step, Step::Member(_) | Step::Index(_)))
    }

    /// Adds what it reads.
    pub(super) fn outline(&self, outline: &mut Outline) {
        add_reads(&Vec::from_iter(&*self.steps), outline, MAX_BRANCHES);
    }
}

/// Adds what `steps` read to `outline`. Their unions may be expanded into at most `branches` paths.
fn add_reads(steps: &[&Step], mut outline: &mut Outline, branches: usize) {
    for (at, step) in steps.iter().enumerate() {
        match step {
            Step::Member(key) => outline = outline.member(key),
            Step::Index(_) | Step::Slice { .. } => {}
            Step::Exists(path) => path.outline(outline),
            Step::Compare { left, right, .. } => {
                left.outline(outline);
                right.outline(outline);
            }
            Step::Union(paths) if paths.len() <= branches => {
                for path in paths {
                    let whole = path.steps.iter().chain(steps[at + 1..].iter().copied());
                    add_reads(&Vec::from_iter(whole), outline, branches / paths.len());
                }
                return;
            }
            Step::Wildcard | Step::Descend | Step::Union(_) => break,
            Step::Literal(_) | Step::Word => return,
        }
    }
    outline.read_whole();
}

impl FromStr for JsonPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse::path(text, 0, Dialect::Server).map_err(|left| {
            let rest = quote(&text[text.len() - left..]);
            Error::invalid_input(format!("invalid JSONPath {}, from {rest}", quote(text)))
        })
    }
}
