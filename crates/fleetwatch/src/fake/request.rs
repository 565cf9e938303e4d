//! What a request asks for.

use std::{fmt::Display, str::FromStr, time::Duration};

use kube::core::DynamicObject;
use serde_json::Value;

use super::{
    definition::Definition,
    failure::{Failure, bad_request, invalid, not_modelled, not_served},
    store::{Name, Store},
};
use crate::{FieldSelector, GroupResource, LabelSelector};

/// The collection, object or subresource that a path names.
pub(super) struct Target {
    pub(super) definition: Definition,
    pub(super) namespace: Option<String>,
    pub(super) name: Option<String>,
    pub(super) status: bool,
}

impl Target {
    /// `path` holds the segments after the version.
    pub(super) fn find(
        store: &Store,
        (group, version): (&str, &str),
        path: &[&str],
    ) -> Result<Self, Failure> {
        let (namespace, rest) = match path {
            ["namespaces", _, "status" | "finalize"] => (None, path),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, path),
        };
        let (plural, rest) = rest.split_first().ok_or_else(not_served)?;
        let definition = store.collection(&GroupResource::new(group, plural))?.definition.clone();
        let in_scope = match definition.info.is_namespaced() {
            true => namespace.is_some() || rest.is_empty(),
            false => namespace.is_none(),
        };
        if definition.info.version() != version || !in_scope {
            return Err(not_served());
        }
        let status = match rest {
            [] | [_] => false,
            [_, "status"] if definition.has_status => true,
            [_, "status"] => return Err(not_served()),
            [_, other, ..] => return Err(not_modelled(format_args!("the subresource {other:?}"))),
        };
        let name = rest.first().map(|name| (*name).to_owned());
        Ok(Self { definition, namespace: namespace.map(str::to_owned), name, status })
    }

    pub(super) fn named(&self, name: &str) -> Name {
        (self.namespace.clone().unwrap_or_default(), name.to_owned())
    }
}

#[derive(Default)]
pub(super) struct Parameters {
    pub(super) watch: bool,
    pub(super) limit: Option<usize>,
    pub(super) token: Option<String>,
    /// `None` also for version `0`, which any version satisfies.
    pub(super) version: Option<u64>,
    pub(super) exact: bool,
    pub(super) initial_events: Option<bool>,
    pub(super) bookmarks: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) field_manager: Option<String>,
    pub(super) force: bool,
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Parameters {
    pub(super) fn parse(query: &str) -> Result<Self, Failure> {
        let (mut own, mut not_older) = (Self::default(), false);
        let pairs = form_urlencoded::parse(query.as_bytes());
        for (name, value) in pairs.filter(|(_, value)| !value.is_empty()) {
            let enabled = !matches!(&*value, "0" | "false");
            match (&*name, &*value) {
                ("watch", _) => own.watch = enabled,
                ("limit", _) => own.limit = positive(&name, &value)?,
                ("continue", token) => own.token = Some(token.to_owned()),
                ("resourceVersion", _) => own.version = positive(&name, &value)?,
                ("resourceVersionMatch", "Exact") => own.exact = true,
                ("resourceVersionMatch", "NotOlderThan") => not_older = true,
                ("sendInitialEvents", _) => own.initial_events = Some(enabled),
                ("allowWatchBookmarks", _) => own.bookmarks = enabled,
                ("timeoutSeconds", _) => {
                    own.timeout = positive(&name, &value)?.map(Duration::from_secs);
                }
                ("labelSelector", _) => own.labels = parse(&name, &value)?,
                ("fieldSelector", _) => own.fields = parse(&name, &value)?,
                ("fieldManager", name) => own.field_manager = Some(name.to_owned()),
                ("force", _) => own.force = enabled,
                ("pretty" | "timeout", _) | ("fieldValidation", "Ignore") => {}
                _ => return Err(not_modelled(format_args!("the parameter {name}={value}"))),
            }
        }
        if own.initial_events.is_some() && !(own.watch && not_older) {
            return Err(invalid("sendInitialEvents needs a watch with resourceVersionMatch"));
        }
        Ok(own)
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, value: &str) -> Result<T, Failure> {
    value.parse().map_err(|error| bad_request(format_args!("{name} is malformed: {error}")))
}

fn positive<T>(name: &str, value: &str) -> Result<Option<T>, Failure>
where
    T: FromStr<Err: Display> + Default + PartialEq,
{
    Ok(Some(parse(name, value)?).filter(|number| *number != T::default()))
}

/// The objects that a list or a watch is about.
pub(super) struct Selection {
    namespace: Option<String>,
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Selection {
    pub(super) fn new(target: &Target, parameters: &Parameters) -> Result<Self, Failure> {
        let Parameters { labels, fields, .. } = parameters;
        if let Some(field) = fields.fields().find(|field| !target.definition.offers_field(field)) {
            let resource = target.definition.resource();
            return Err(not_modelled(format_args!("selecting {resource} by {field:?}")));
        }
        let namespace = target.namespace.clone();
        Ok(Self { namespace, labels: labels.clone(), fields: fields.clone() })
    }

    pub(super) fn matches(&self, object: &DynamicObject) -> bool {
        let DynamicObject { metadata, data, .. } = object;
        let field = |field: &str| match field {
            "metadata.name" => metadata.name.as_deref(),
            "metadata.namespace" => metadata.namespace.as_deref(),
            _ => {
                field.split('.').try_fold(data, |value, key| value.get(key)).and_then(Value::as_str)
            }
        };
        (self.namespace.is_none() || self.namespace == metadata.namespace)
            && self.labels.matches(|key| metadata.labels.as_ref()?.get(key).map(String::as_str))
            && self.fields.matches(|name| field(name).unwrap_or_default())
    }
}
