//! What a URL's query asks for.

use std::{str::FromStr, time::Duration};

use fleetwatch::{Filter, LabelSelector};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::{failure::Failure, version::Version};

#[derive(Debug, Default)]
pub(crate) struct Params {
    pub(crate) labels: LabelSelector,
    pub(crate) query: Filter,
    pub(crate) watch: bool,
    pub(crate) bookmarks: bool,
    pub(crate) initial_events: Option<bool>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) limit: Option<usize>,
    pub(crate) continuation: Option<String>,
    pub(crate) include: Include,
    /// `None` where any version will do: it is unset, or zero.
    pub(crate) version: Option<Version>,
    version_is_zero: bool,
    matching: Option<Match>,
}

/// What a table's row carries of its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Include {
    None,
    #[default]
    Metadata,
    Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Match {
    Exact,
    NotOlderThan,
}

impl Params {
    /// As on a real server, the first of two values counts, and unknown parameters are ignored.
    pub(crate) fn parse(query: &str) -> Result<Self, Failure> {
        let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
        let raw = |name: &str| pairs.iter().find(|pair| pair.0 == name).map(|pair| &*pair.1);
        let text = |name: &str| raw(name).filter(|value| !value.is_empty());
        let flag = |name| raw(name).map(|v| v != "0" && !v.eq_ignore_ascii_case("false"));
        let positive = |name| {
            let number = text(name).map(|value| integer::<i64>(name, value)).transpose()?;
            Ok::<_, Failure>(number.filter(|&number| number > 0).map(i64::unsigned_abs))
        };
        let version = text("resourceVersion").map(|value| integer("resourceVersion", value));
        let version: Option<u64> = version.transpose()?;
        Ok(Self {
            labels: text("labelSelector").unwrap_or("").parse().map_err(Failure::bad_request)?,
            query: text("fieldSelector").unwrap_or("").parse().map_err(Failure::bad_request)?,
            watch: flag("watch").unwrap_or(false),
            bookmarks: flag("allowWatchBookmarks").unwrap_or(false),
            initial_events: flag("sendInitialEvents"),
            timeout: positive("timeoutSeconds")?.map(Duration::from_secs),
            // A real server answers version 0 from its own cache, in one page.
            limit: positive("limit")?
                .filter(|_| version != Some(0) || text("continue").is_some())
                .map(|limit| limit.try_into().unwrap_or(usize::MAX)),
            continuation: text("continue").map(str::to_owned),
            include: match text("includeObject") {
                None | Some("Metadata") => Include::Metadata,
                Some("None") => Include::None,
                Some("Object") => Include::Object,
                Some(_) => {
                    let message = "includeObject must be None, Metadata or Object";
                    return Err(Failure::bad_request(message));
                }
            },
            version: version.filter(|&version| version != 0).map(Version::from),
            version_is_zero: version == Some(0),
            matching: match text("resourceVersionMatch") {
                None => None,
                Some("Exact") => Some(Match::Exact),
                Some("NotOlderThan") => Some(Match::NotOlderThan),
                Some(_) => {
                    return Err(invalid("resourceVersionMatch must be Exact or NotOlderThan"));
                }
            },
        })
    }

    pub(crate) fn check_list(&self) -> Result<(), Failure> {
        let continues = self.continuation.is_some();
        match (self.matching, self.version) {
            _ if self.initial_events.is_some() => Err(invalid("sendInitialEvents needs watch")),
            (Some(_), _) if continues => Err(invalid("continue takes no resourceVersionMatch")),
            (Some(_), None) if !self.version_is_zero => {
                Err(invalid("resourceVersionMatch needs a resourceVersion"))
            }
            (Some(Match::Exact), None) => Err(invalid("resourceVersion 0 cannot be Exact")),
            (None, Some(_)) if continues => {
                Err(Failure::bad_request("continue takes no resourceVersion"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_watch(&self) -> Result<(), Failure> {
        match (self.initial_events, self.matching) {
            (None, None) | (Some(_), Some(Match::NotOlderThan)) => Ok(()),
            _ => Err(invalid(
                "a watch takes sendInitialEvents and resourceVersionMatch=NotOlderThan, or neither",
            )),
        }
    }

    /// Whether a list has to be at just its version. A limit alone has meant that for longer.
    pub(crate) fn is_exact(&self) -> bool {
        self.matching.map_or(self.limit.is_some(), |matching| matching == Match::Exact)
    }
}

fn integer<T: FromStr>(name: &str, value: &str) -> Result<T, Failure> {
    value.parse().map_err(|_| Failure::bad_request(format!("{name} must be an integer")))
}

fn invalid(message: &str) -> Failure {
    Failure::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
}
