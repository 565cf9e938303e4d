//! The JSONPath dialect of Kubernetes, evaluated on JSON text without building a tree.
//!
//! It predates RFC 9535 and differs from it where printer columns notice: dots are escaped with a
//! backslash, even inside `['…']`, and a bad index or a comparison of unlike types fails the whole
//! path instead of skipping one element.
//!
//! Two departures from the server are deliberate. A wildcard on a string selects nothing, where the
//! server selects its bytes as numbers; and members come in the document's order, not a random one.

mod evaluate;
mod parse;
#[cfg(test)]
mod tests;

use fleetwatch::Json;
use serde_json::value::RawValue;

#[derive(Debug)]
pub(crate) struct JsonPath {
    steps: Vec<Step>,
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
    /// Parses a path as a CRD spells it, without the braces of a template.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        parse::path(text, 0)
    }

    /// The first node that the path selects, unless it selects none or fails.
    pub(crate) fn first<'a>(&'a self, root: Json<'a>) -> Option<Json<'a>> {
        evaluate::first(self, root)
    }
}
