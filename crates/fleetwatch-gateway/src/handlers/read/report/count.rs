//! How many objects have each combination of values.

use fleetwatch::{Object, internal::Value};
use indexmap::{IndexMap, IndexSet};

use super::{MAX_BYTES, cells::Cells};
use crate::{
    failure::Failure,
    handlers::read::{cursor::Cursor, scan::Visitor},
    store::MemberSnapshot,
};

pub(in crate::handlers::read) const MAX_GROUPS: usize = 100_000;

/// A value for each field, where the object has one.
pub(super) type Group = Vec<Option<Value>>;

/// An object with several values counts once in each of their groups.
pub(super) struct Counts {
    pub(super) cells: Cells,
    pub(super) groups: IndexMap<Group, u64>,
    bytes: usize,
    /// The last object's values, and its groups. A replica has the same.
    last: (Vec<Vec<Value>>, Vec<usize>),
}

impl Counts {
    pub(super) fn new(cells: Cells) -> Self {
        Self { cells, groups: IndexMap::new(), bytes: 0, last: Default::default() }
    }
}

impl Visitor for Counts {
    fn enter(&mut self, holding: &MemberSnapshot) -> Result<(), Failure> {
        self.cells.enter(holding)
    }

    fn visit(&mut self, _: Cursor, object: &Object) -> Result<(), Failure> {
        let (values, (last, places)) = (self.cells.read(object)?, &mut self.last);
        if last != values {
            values.clone_into(last);
            places.clear();
            let choices = Vec::from_iter(values.iter().map(|own| choices(own)));
            let count = choices.iter().fold(1_usize, |count, own| count.saturating_mul(own.len()));
            if count > MAX_GROUPS {
                return Err(too_many());
            }
            for mut number in 0..count {
                let choose = |own: &IndexSet<Option<Value>>| {
                    let chosen = own[number % own.len()].clone();
                    number /= own.len();
                    chosen
                };
                let group: Group = choices.iter().map(choose).collect();
                let bytes = size_of_val(&group[..])
                    + group.iter().flatten().map(|own| own.as_str().len()).sum::<usize>();
                let entry = self.groups.entry(group);
                places.push(entry.index());
                if *entry.or_insert(0) == 0 {
                    self.bytes += bytes;
                }
                if self.groups.len() > MAX_GROUPS || self.bytes > MAX_BYTES {
                    return Err(too_many());
                }
            }
        }
        places.iter().for_each(|&at| self.groups[at] += 1);
        Ok(())
    }
}

/// The distinct values of one field.
fn choices(values: &[Value]) -> IndexSet<Option<Value>> {
    let mut all: IndexSet<_> = values.iter().flat_map(Value::flatten).map(Some).collect();
    all.extend(all.is_empty().then_some(None));
    all
}

pub(in crate::handlers::read) fn too_many() -> Failure {
    Failure::bad_request(format!(
        "the counts are past the limit of {MAX_GROUPS} groups or {} MiB; count by fewer fields, or \
         narrow the query",
        MAX_BYTES >> 20
    ))
}
