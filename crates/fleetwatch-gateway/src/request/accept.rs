//! Which form of an answer a client prefers.

use http::{HeaderMap, HeaderName, StatusCode, header};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Include, upgrade::values};
use crate::failure::Failure;

/// How objects are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Shape {
    Whole,
    Metadata {
        #[serde(deserialize_with = "meta_version")]
        api_version: MetaVersion,
    },
    Table {
        #[serde(deserialize_with = "meta_version")]
        api_version: MetaVersion,
        include: Include,
    },
}

/// One of [`META_VERSIONS`].
type MetaVersion = &'static str;

const META_VERSIONS: [MetaVersion; 2] = ["meta.k8s.io/v1", "meta.k8s.io/v1beta1"];

fn meta_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<MetaVersion, D::Error> {
    let text = String::deserialize(deserializer)?;
    let known = META_VERSIONS.into_iter().find(|known| *known == text);
    known.ok_or_else(|| serde::de::Error::unknown_variant(&text, &META_VERSIONS))
}

/// One element of a header such as `Accept`.
struct Offer<'a>(&'a str);

impl Shape {
    pub(crate) fn negotiate(headers: &HeaderMap, include: Include) -> Result<Self, Failure> {
        choose(headers, Self::Whole, |group, version, kind| {
            let api_version = META_VERSIONS
                .into_iter()
                .find(|known| known.split_once('/') == Some((group, version)))?;
            match kind {
                "Table" => Some(Self::Table { api_version, include }),
                "PartialObjectMetadata" | "PartialObjectMetadataList" => {
                    Some(Self::Metadata { api_version })
                }
                _ => None,
            }
        })
    }

    pub(crate) fn has_whole_objects(self) -> bool {
        matches!(self, Self::Whole | Self::Table { include: Include::Object, .. })
    }
}

/// The version of aggregated discovery that the client wants, unless it wants the older documents.
pub(crate) fn aggregated(headers: &HeaderMap) -> Result<Option<&'static str>, Failure> {
    choose(headers, None, |group, version, kind| {
        let known = ["v2", "v2beta1"].into_iter().find(|known| *known == version)?;
        (group == "apidiscovery.k8s.io" && kind == "APIGroupDiscoveryList").then_some(Some(known))
    })
}

/// Whether the client's first choice is the rows of a report.
pub(crate) fn rows(headers: &HeaderMap) -> bool {
    choose(headers, false, |group, version, kind| {
        Some((group, version, kind) == ("fleetwatch.dev", "v1", "Rows"))
    })
    .unwrap_or(false)
}

pub(crate) fn gzip(headers: &HeaderMap) -> bool {
    offers(headers, header::ACCEPT_ENCODING).iter().any(|offer| offer.is("gzip"))
}

/// The first JSON that is `plain`, or that `convert` knows by its group, version and kind.
fn choose<T: Copy>(
    headers: &HeaderMap,
    plain: T,
    convert: impl Fn(&str, &str, &str) -> Option<T>,
) -> Result<T, Failure> {
    if headers.get(header::ACCEPT).is_none_or(|accept| accept.is_empty()) {
        return Ok(plain);
    }
    let offers = offers(headers, header::ACCEPT);
    let mut json = (offers.iter()).filter(|offer| {
        offer.is("application/json") || offer.is("application/*") || offer.is("*/*")
    });
    let chosen = json.find_map(|offer| match offer.parameter("as") {
        None => Some(plain),
        Some(kind) => convert(offer.parameter("g")?, offer.parameter("v")?, kind),
    });
    chosen.ok_or_else(|| {
        let message = "only application/json is served: plain, as a Table or as metadata";
        Failure::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", message)
    })
}

/// Best first, and without those that the client refuses.
fn offers(headers: &HeaderMap, name: HeaderName) -> Vec<Offer<'_>> {
    let offers = values(headers, name).map(Offer);
    let mut offers: Vec<_> = offers.filter(|offer| offer.quality() > 0.0).collect();
    offers.sort_by(|a, b| b.quality().total_cmp(&a.quality()));
    offers
}

impl<'a> Offer<'a> {
    fn is(&self, name: &str) -> bool {
        self.0.split(';').next().is_some_and(|own| own.trim().eq_ignore_ascii_case(name))
    }

    fn parameter(&self, name: &str) -> Option<&'a str> {
        let mut parameters = self.0.split(';').skip(1).filter_map(|each| each.split_once('='));
        parameters.find(|(key, _)| key.trim() == name).map(|(_, v)| v.trim().trim_matches('"'))
    }

    fn quality(&self) -> f32 {
        self.parameter("q").and_then(|quality| quality.parse().ok()).unwrap_or(1.0)
    }
}
