//! The values of a report's fields.

use std::sync::Arc;

use fleetwatch::{
    Object,
    internal::{Field, Reader, Value},
};

use crate::{
    failure::Failure,
    handlers::read::vocabulary::{MemberContext, Vocabulary},
    request::Selection,
    store::{MemberSnapshot, Snapshot},
};

pub(super) struct Cells {
    pub(super) fields: Vec<Field>,
    reader: Reader,
    /// `None` if the fields mean the same in every member.
    vocabulary: Option<Arc<Vocabulary>>,
}

impl Cells {
    /// Refuses a field that some member has in none of its caches.
    pub(super) fn new(
        fields: Vec<Field>,
        vocabulary: &Arc<Vocabulary>,
        snapshot: &Snapshot,
        selection: &Selection,
    ) -> Result<Self, Failure> {
        let reader =
            Reader::new(&fields, |field| vocabulary.column(field, &MemberContext::default()));
        let reader = reader.map_err(Failure::bad_request)?;
        for MemberSnapshot { cluster, caches, .. } in &snapshot.holdings {
            let caches = caches
                .iter()
                .filter(|own| own.state().has_data() && selection.overlaps(own.namespace()));
            let dropped: Option<Vec<_>> =
                caches.map(|own| reader.dropped_by(own.watch().projection())).collect();
            if let Some([field, ..]) = dropped.as_deref() {
                return Err(Failure::bad_request(format!("{field} is not cached in {cluster}")));
            }
        }
        let vocabulary = vocabulary.varies(fields.iter()).then(|| Arc::clone(vocabulary));
        Ok(Self { fields, reader, vocabulary })
    }

    /// Prepares for the objects of one member.
    pub(super) fn enter(&mut self, holding: &MemberSnapshot) -> Result<(), Failure> {
        let Some(vocabulary) = &self.vocabulary else { return Ok(()) };
        let local = vocabulary.local(&holding.cluster, &holding.labels);
        self.reader.rebind(|field| vocabulary.column(field, &local)).map_err(Failure::bad_request)
    }

    pub(super) fn read(&mut self, object: &Object) -> Result<&[Vec<Value>], Failure> {
        self.reader.read(object).map_err(Failure::bad_request)
    }

    pub(super) fn unseen(&self) -> Vec<String> {
        self.reader.unseen().map(Field::to_string).collect()
    }
}
