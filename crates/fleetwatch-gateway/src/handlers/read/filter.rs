//! Which objects of the selected members a request is about.

use std::sync::Arc;

use fleetwatch::Object;

use crate::{
    fields::{FieldFilter, FieldValues, NAME},
    recent::Recent,
    request::{Selection, View},
    stats::Counters,
    version::Version,
};

/// The selectable fields of the objects in the latest changes. However many watches have field
/// selectors, each of those objects is unpacked for them once.
pub(super) type ChangedFields = Recent<(Version, Side, u64), FieldValues>;

/// The object before a change, or after it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Old,
    New,
}

/// A selection whose fields have been checked against a resource.
#[derive(Debug)]
pub(super) struct Filter {
    pub(super) selection: Selection,
    pub(super) fields: FieldFilter,
    /// Whether the field selector has to be shown `NAME@CLUSTER`.
    qualifies: bool,
    counters: Arc<Counters>,
}

impl Filter {
    pub(super) fn new(selection: Selection, fields: FieldFilter, counters: Arc<Counters>) -> Self {
        let selects_name = selection.fields.fields().any(|field| field == NAME);
        let qualifies = selects_name && selection.view == View::Qualified;
        Self { selection, fields, qualifies, counters }
    }

    /// The object's body is unpacked last, and only if a field selector needs it.
    pub(super) fn matches(&self, object: &Object) -> bool {
        self.matches_with(object, || {
            self.counters.objects_unpacked.increment();
            self.fields.matches_body(object.unpack().json())
        })
    }

    /// As [`matches`](Self::matches), for one side of a change that other watches look at too.
    pub(super) fn matches_change(
        &self,
        object: &Object,
        (version, side): (Version, Side),
        changed: &ChangedFields,
    ) -> bool {
        let unpack = || {
            self.counters.objects_unpacked.increment();
            let values = self.fields.values(object.unpack().json());
            let bytes = values.heap_bytes();
            (values, bytes)
        };
        self.matches_with(object, || {
            let key = (version, side, self.fields.values_id());
            changed.read(key, unpack, |values| self.fields.matches_values(values))
        })
    }

    /// Whether an object might match, if its cache had kept the fields that the selector names.
    pub(super) fn cannot_decide(&self, object: &Object) -> bool {
        self.fields.is_blind_under(object.projection()) && self.matches_header(object)
    }

    fn matches_with(&self, object: &Object, matches_body: impl FnOnce() -> bool) -> bool {
        self.matches_header(object) && (!self.fields.needs_body() || matches_body())
    }

    fn matches_header(&self, object: &Object) -> bool {
        let Selection { namespace, name, labels, fields, .. } = &self.selection;
        let matches_identity = || match self.qualifies {
            true => self.fields.matches_identity(object.namespace(), &qualified(object)),
            false => self.fields.matches_identity(object.namespace(), object.name()),
        };
        namespace.as_deref().is_none_or(|namespace| object.namespace() == Some(namespace))
            && name.as_deref().is_none_or(|name| object.name() == name)
            && labels.matches(|key| object.label(key))
            && (fields.is_empty() || matches_identity())
    }
}

fn qualified(object: &Object) -> String {
    format!("{}@{}", object.name(), object.cluster())
}
