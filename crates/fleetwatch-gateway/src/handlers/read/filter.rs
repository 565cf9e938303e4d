//! Which objects of the selected members a request is about.

use std::sync::Arc;

use fleetwatch::{FieldSelector, Matcher, Object, Projection, internal::Field};

use super::vocabulary::{MemberContext, Vocabulary};
use crate::{
    failure::Failure,
    fields::{NAME, NAMESPACE},
    request::Selection,
    stats::Counters,
};

/// A selection whose fields have been given their meaning for a resource.
#[derive(Clone)]
pub(super) struct Filter {
    pub(super) selection: Selection,
    /// The plain terms on the name, the namespace and any void field.
    identity: FieldSelector,
    /// `None` if there are no other terms.
    pub(super) query: Option<Query>,
}

/// The terms that take more than a look at an object's name and labels.
#[derive(Clone)]
pub(super) struct Query {
    pub(super) terms: fleetwatch::Filter,
    /// For the members that have the leading definition.
    pub(super) matcher: Matcher,
    pub(super) vocabulary: Arc<Vocabulary>,
    pub(super) counters: Arc<Counters>,
}

impl Filter {
    pub(super) fn new(
        selection: Selection,
        vocabulary: impl FnOnce() -> Vocabulary,
        counters: Arc<Counters>,
    ) -> Result<Self, Failure> {
        let mut references = selection.fields.clone();
        let identity = references.split_off(NAME).and(references.split_off(NAMESPACE));
        let terms = fleetwatch::Filter::try_from(&references).map_err(Failure::bad_request)?;
        let mut terms = terms.and(&selection.query);
        if terms.is_empty() {
            return Ok(Self { selection, identity, query: None });
        }
        let (vocabulary, leading) = (Arc::new(vocabulary()), MemberContext::default());
        let identity =
            identity.and(terms.split_plain(|field| vocabulary.fields.is_always_empty(field)));
        let matcher = terms.matcher_with(|field| vocabulary.column(field, &leading));
        let matcher = matcher.map_err(Failure::bad_request)?;
        Ok(Self {
            selection,
            identity,
            query: Some(Query { terms, matcher, vocabulary, counters }),
        })
    }

    /// Refuses a query whose outcome changes with time alone.
    pub(super) fn prepare_for_watch(&mut self) -> Result<(), Failure> {
        if let Some(query) = &mut self.query {
            query.matcher = query.matcher.clone().for_watch().map_err(Failure::bad_request)?;
        }
        Ok(())
    }

    /// A field of the query that a cache with this projection lacks.
    pub(super) fn dropped_by(&self, projection: &Projection) -> Option<&Field> {
        self.query.as_ref()?.matcher.dropped_by(projection)
    }

    /// Whether an object passes all but the [`query`](Self::query).
    pub(super) fn matches_header(&self, object: &Object) -> bool {
        let Selection { namespace, name, labels, .. } = &self.selection;
        namespace.as_deref().is_none_or(|namespace| object.namespace() == Some(namespace))
            && name.as_deref().is_none_or(|name| object.name() == name)
            && labels.matches(|key| object.label(key))
            && (self.identity.is_empty() || self.matches_identity(object))
    }

    /// The field selector is about names as the view shows them.
    fn matches_identity(&self, object: &Object) -> bool {
        let Selection { view, namespace: only_namespace, .. } = &self.selection;
        let names = |field| self.identity.fields().any(|own| own == field);
        let qualify = |own| format!("{own}@{}", object.cluster());
        let namespace = object.namespace();
        let name = match names(NAME) && view.qualifies_names(namespace.is_some()) {
            true => &qualify(object.name()),
            false => object.name(),
        };
        let admits = |namespace: &str| {
            self.identity.matches(|field| match field {
                NAME => name,
                NAMESPACE => namespace,
                _ => "",
            })
        };
        // A namespace can be left out in all members, or in one.
        let may_leave_out = names(NAMESPACE) && only_namespace.is_none() && view.member().is_none();
        admits(namespace.unwrap_or(""))
            && namespace.filter(|_| may_leave_out).is_none_or(|own| admits(&qualify(own)))
    }
}

impl Query {
    /// Whether its fields can mean different things in different members.
    pub(super) fn varies(&self) -> bool {
        self.vocabulary.varies(self.terms.fields())
    }

    /// Prepares for the objects of one member. Only a query that [varies](Self::varies) needs it.
    pub(super) fn enter(&mut self, local: &MemberContext) -> Result<(), Failure> {
        self.matcher
            .rebind(|field| self.vocabulary.column(field, local))
            .map_err(Failure::bad_request)
    }

    /// An object that lacks the fields is passed over. Where that matters, it has been refused.
    pub(super) fn matches(&mut self, object: &Object) -> Result<bool, Failure> {
        if object.is_projected() && self.matcher.dropped_by(object.projection()).is_some() {
            return Ok(false);
        }
        self.counters.objects_unpacked.increment();
        self.matcher.matches(object).map_err(Failure::bad_request)
    }
}
