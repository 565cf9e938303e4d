//! What replicas ask each other, to answer one read.
//!
//! | Route | Request | Answer |
//! |---|---|---|
//! | `open` | [`Open`] | [`Opened`]. The snapshot is held for as long as this answer stays open |
//! | `select` | [`Select`] | [`Selected`] |
//! | `items` | [`Items`] | For each range its JSON, and then [`END_OF_RANGE`] |
//! | `rows` | [`RowsRequest`] | Lines of a member's name and a row, and then [`RowsEnd`] |
//! | `names` | A snapshot's id | The namespace and name of each selected object |
//! | `copies` | [`CopiesRequest`] | For each name, the members that have it |
//! | `follow` | [`Follow`] | A watch, with a line that holds a [`Tag`] before each event |

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use fleetwatch::{ResourceInfo, internal::Field};
use serde::{Deserialize, Serialize};

use super::coverage::Coverage;
use crate::{
    definition::Definition,
    identity::UserKey,
    request::{Command, ForwardedSelection, Shape},
    shards::{Freshness, PeerId},
    store::Progress,
    version::Version,
};

pub(super) const OPEN: &str = "open";
pub(super) const SELECT: &str = "select";
pub(super) const ITEMS: &str = "items";
pub(super) const ROWS: &str = "rows";
pub(super) const NAMES: &str = "names";
pub(super) const COPIES: &str = "copies";
pub(super) const FOLLOW: &str = "follow";

/// No chunk of JSON is like this one.
pub(super) const END_OF_RANGE: &[u8] = b"\0";

/// An object's namespace and name.
pub(super) type Name = (Option<String>, String);

/// A read that the reader's own replica has authorized.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Question {
    pub(super) selection: ForwardedSelection,
    /// As the leading member defines it.
    pub(super) resource: ResourceInfo,
    pub(super) definition: Option<Arc<Definition>>,
    pub(super) shape: Shape,
    pub(super) command: Command,
    pub(super) is_get: bool,
    /// Whose share of the scanning threads it uses.
    pub(super) user: UserKey,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Open {
    pub(super) question: Question,
    pub(super) needs_whole_objects: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    pub(super) peer: PeerId,
    pub(super) id: u64,
    pub(super) version: Version,
    pub(super) offers: Vec<Offer>,
}

/// What a replica has of one member that it holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) member: Arc<str>,
    pub(super) freshness: Freshness,
    pub(super) progress: Progress,
    /// `None` if the member is no part of the answer.
    pub(super) coverage: Option<Coverage>,
    /// How many objects have the name that the request asks for, if it asks for one.
    pub(super) copies: usize,
    pub(super) maybe_skipped: Option<String>,
}

/// Narrows a snapshot to the members that are read from it, and finds the objects that match.
#[derive(Serialize, Deserialize)]
pub(super) struct Select {
    pub(super) id: u64,
    /// By name.
    pub(super) members: Vec<Arc<str>>,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Purpose {
    List { counts: bool },
    Watch { lists: bool },
    Report,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Selected {
    /// For each member, if they were asked for.
    pub(super) counts: Vec<usize>,
    /// The query's unseen paths and unordered terms. `None` if it has looked at no object.
    pub(super) misses: Option<(Vec<String>, Vec<String>)>,
    pub(super) uncached_columns: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Items {
    pub(super) id: u64,
    /// What each object is to have as its `resourceVersion`.
    pub(super) version: Version,
    pub(super) form: Form,
    pub(super) ranges: Vec<Range>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Form {
    /// Each has a comma in front of it.
    Elements,
    Single,
    AddedEvents,
}

/// Some of one member's matches.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Range {
    /// Its index among the selected members.
    pub(super) member: usize,
    pub(super) skip: usize,
    pub(super) take: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RowsRequest {
    pub(super) id: u64,
    pub(super) layout: Layout,
}

/// A report whose columns are known.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Layout {
    #[serde(with = "as_text")]
    pub(super) fields: Vec<Field>,
    pub(super) is_counted: bool,
    /// At most one.
    #[serde(with = "as_text")]
    pub(super) sort_by: Vec<Field>,
    pub(super) is_reversed: bool,
    pub(super) limit: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RowsEnd {
    /// The paths that none of the objects has.
    pub(super) unseen: Vec<String>,
    pub(super) has_rows: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CopiesRequest {
    pub(super) id: u64,
    pub(super) names: Vec<Name>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Follow {
    pub(super) question: Question,
    pub(super) position: Version,
    /// The members that are read from other replicas.
    pub(super) except: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Tag<'a> {
    Change {
        member: Cow<'a, str>,
        version: Version,
        /// The object's `resourceVersion` in its member.
        own_version: u64,
    },
    Bookmark(Version),
    /// With the status code.
    Error(u16),
}

mod as_text {
    use fleetwatch::internal::Field;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(
        fields: &[Field],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(fields.iter().map(Field::as_str))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Field>, D::Error> {
        let texts = Vec::<String>::deserialize(deserializer)?;
        texts.iter().map(|text| text.parse().map_err(D::Error::custom)).collect()
    }
}
