//! Which objects of the selected members a request is about.

use std::sync::Arc;

use fleetwatch::Object;

use crate::{
    fields::{FieldFilter, FieldValues, NAME, NAMESPACE},
    recent::Recent,
    request::Selection,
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
    counters: Arc<Counters>,
}

impl Filter {
    pub(super) fn new(selection: Selection, fields: FieldFilter, counters: Arc<Counters>) -> Self {
        Self { selection, fields, counters }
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
        namespace.as_deref().is_none_or(|namespace| object.namespace() == Some(namespace))
            && name.as_deref().is_none_or(|name| object.name() == name)
            && labels.matches(|key| object.label(key))
            && (fields.is_empty() || self.matches_identity(object))
    }

    /// The field selector is about names as the view shows them.
    fn matches_identity(&self, object: &Object) -> bool {
        let Selection { view, fields, namespace: only_namespace, .. } = &self.selection;
        let names = |field| fields.fields().any(|own| own == field);
        let qualify = |own| format!("{own}@{}", object.cluster());
        let namespace = object.namespace();
        let name = match names(NAME) && view.qualifies_names(namespace.is_some()) {
            true => &qualify(object.name()),
            false => object.name(),
        };
        // A namespace can be left out in all members, or in one.
        let may_leave_out = names(NAMESPACE) && only_namespace.is_none() && view.member().is_none();
        self.fields.matches_identity(namespace, name)
            && namespace
                .filter(|_| may_leave_out)
                .is_none_or(|own| self.fields.matches_identity(Some(&qualify(own)), name))
    }
}
