//! The printer for each member's rows in one table.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use fleetwatch::ResourceInfo;

use super::table::{Column, Printer};
use crate::definition::Definition;

type Lookup = dyn Fn(&str) -> Option<Arc<Definition>> + Send + Sync;

/// The CRDs of the resource that an answer is about.
pub(crate) struct Definitions {
    /// The one that gives a list its kind and a table its columns.
    pub(crate) leading: Option<Arc<Definition>>,
    /// Finds a member's own.
    pub(crate) of_member: Box<Lookup>,
}

/// A table has one set of columns, but members may define a column of one name differently.
pub(super) struct Printers {
    resource: ResourceInfo,
    definitions: Definitions,
    leading: Printer,
    /// The member of the last row, and its printer unless that is the leading one.
    last: (String, Option<Printer>),
}

impl Printers {
    pub(super) fn new(resource: &ResourceInfo, definitions: Definitions) -> Self {
        let (group, version, plural) = (resource.group(), resource.version(), resource.plural());
        let leading = Printer::for_resource(group, version, plural, definitions.leading.as_deref());
        Self { resource: resource.clone(), definitions, leading, last: Default::default() }
    }

    /// Is the same for two tables of one resource that have the same columns.
    pub(super) fn id(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.definitions.leading)
    }

    pub(super) fn columns(&self) -> &[Column] {
        self.leading.columns()
    }

    pub(super) fn of(&mut self, member: &str) -> &Printer {
        if let Some(leading) = &self.definitions.leading
            && self.last.0 != member
        {
            let own = (self.definitions.of_member)(member).filter(|own| own != leading);
            let printer = own.and_then(|own| self.leading.read_as(&own, self.resource.version()));
            self.last = (member.to_owned(), printer);
        }
        self.last.1.as_ref().unwrap_or(&self.leading)
    }
}
