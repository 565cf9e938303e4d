//! The values of some fields, for one object after another.

use std::{fmt, sync::Arc};

use super::{Field, JsonPath, Value};
use crate::{
    Error, Object, Projection,
    object::{Excerpter, Json, Outline},
};

type OfHeader = dyn Fn(&Object) -> Option<Value> + Send + Sync;
type OfBody = dyn Fn(Json<'_>) -> Option<Value> + Send + Sync;
pub(super) type Columns<'a> = &'a dyn Fn(&Field) -> Result<Option<Column>, Error>;

/// How to work out the value of a [`Field`] that is not simply in an object.
#[derive(Clone)]
#[must_use]
pub struct Column {
    source: Source,
    pub(super) is_age: bool,
}

#[derive(Clone)]
enum Source {
    Header(Arc<OfHeader>),
    Path(JsonPath),
    Body(Vec<JsonPath>, Arc<OfBody>),
}

/// Reads some fields of many objects.
///
/// ```
/// use fleetwatch::{Informer, Query, internal::{Field, Reader}};
///
/// # fn example(pods: Informer) -> Result<(), fleetwatch::Error> {
/// let mut reader = Reader::new(&Field::list("CLUSTER,spec.containers[*].image")?, |_| Ok(None))?;
/// for pod in pods.snapshot(&Query::all()) {
///     println!("{:?}", reader.read(&pod)?);
/// }
/// # Ok(())
/// # }
/// ```
///
/// Replicas share most of their packed form. If they come one after another, as they do in the
/// order of their names, that part is unpacked once for all of them.
#[derive(Clone)]
pub struct Reader {
    slots: Vec<Slot>,
    /// The values of the last object, for each slot.
    values: Vec<Vec<Value>>,
    outline: Outline,
    excerpter: Excerpter,
    /// What the values of the body were read from.
    excerpt: Vec<u8>,
}

#[derive(Clone)]
struct Slot {
    field: Field,
    column: Column,
    /// Whether the caller may supply a column of its own for this field.
    is_open: bool,
    /// Whether the caller has supplied one. Such a field is never reported as a probable typo.
    is_supplied: bool,
    /// Whether any object has had a value for it. `None` until one has been read.
    is_seen: Option<bool>,
}

impl Column {
    /// One that needs only what an object has at hand, such as its name, labels and cluster.
    pub fn of_header(value: impl Fn(&Object) -> Option<Value> + Send + Sync + 'static) -> Self {
        Self { source: Source::Header(Arc::new(value)), is_age: false }
    }

    /// One that is worked out from an object's JSON, of which `value` is given at least what the
    /// paths in `reads` select. In those, a key of an array stands for that key of each element.
    pub fn of_body(
        reads: impl IntoIterator<Item = JsonPath>,
        value: impl Fn(Json<'_>) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        Self { source: Source::Body(reads.into_iter().collect(), Arc::new(value)), is_age: false }
    }

    /// Says that its values are [spans](Value::span) that grow with time.
    pub fn age(self) -> Self {
        Self { is_age: true, ..self }
    }

    /// The meaning that a field has unless the caller gives it one.
    fn own(field: &Field) -> Result<Self, Error> {
        let text = |read: fn(&Object) -> Option<&str>| {
            Self::of_header(move |object| read(object).map(Value::text))
        };
        Ok(match (field.keys().as_deref(), field.path()) {
            _ if field.is_cluster() => text(|object| Some(object.cluster())),
            (Some(["kind"]), _) => text(|object| Some(object.resource().kind())),
            (Some(["metadata", "name"]), _) => text(|object| Some(object.name())),
            (Some(["metadata", "namespace"]), _) => text(Object::namespace),
            (Some(["metadata", "labels", key]), _) => {
                let key = (*key).to_owned();
                Self::of_header(move |object| object.label(&key).map(Value::text))
            }
            (_, Some(path)) => Self { source: Source::Path(path.clone()), is_age: false },
            (_, None) => {
                return Err(Error::invalid_input(format!("nothing here supplies {field}")));
            }
        })
    }

    fn outline(&self, outline: &mut Outline) {
        match &self.source {
            Source::Header(_) => {}
            Source::Path(path) => path.outline(outline),
            Source::Body(paths, _) => paths.iter().for_each(|path| path.outline(outline)),
        }
    }
}

impl Reader {
    /// `columns` is asked about each field. It has to supply the printed columns and the members'
    /// labels, and may give a path another meaning.
    ///
    /// # Errors
    ///
    /// Those of `columns`, and [`Reason::InvalidInput`](crate::Reason::InvalidInput) for a field
    /// that it should have supplied.
    pub fn new(
        fields: &[Field],
        columns: impl Fn(&Field) -> Result<Option<Column>, Error>,
    ) -> Result<Self, Error> {
        Self::with(fields.iter().map(|field| (field, true)), &columns)
    }

    /// Each field comes with whether `columns` is asked about it.
    pub(super) fn with<'a>(
        fields: impl Iterator<Item = (&'a Field, bool)>,
        columns: Columns<'_>,
    ) -> Result<Self, Error> {
        let (mut slots, mut outline) = (Vec::new(), Outline::default());
        for (field, is_open) in fields {
            let supplied = if is_open { columns(field)? } else { None };
            let is_supplied = supplied.is_some();
            let column = supplied.map_or_else(|| Column::own(field), Ok)?;
            column.outline(&mut outline);
            slots.push(Slot { field: field.clone(), column, is_open, is_supplied, is_seen: None });
        }
        let (values, excerpter) = (vec![Vec::new(); slots.len()], Excerpter::new(outline.clone()));
        Ok(Self { slots, values, outline, excerpter, excerpt: Vec::new() })
    }

    /// Asks about the fields again, as for a member that defines a column in its own way.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn rebind(
        &mut self,
        columns: impl Fn(&Field) -> Result<Option<Column>, Error>,
    ) -> Result<(), Error> {
        let mut new =
            Self::with(self.slots.iter().map(|slot| (&slot.field, slot.is_open)), &columns)?;
        new.slots.iter_mut().zip(&self.slots).for_each(|(new, old)| new.is_seen = old.is_seen);
        *self = new;
        Ok(())
    }

    /// The values that `object` has for each field.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidInput`](crate::Reason::InvalidInput) if the object's cache has
    /// [dropped](Self::dropped_by) a field, or if a path would read the object over 32 times.
    pub fn read(&mut self, object: &Object) -> Result<&[Vec<Value>], Error> {
        self.read_header(object);
        self.read_body(object)?;
        Ok(&self.values)
    }

    /// A field that a cache with this projection lacks, in whole or in part.
    pub fn dropped_by(&self, projection: &Projection) -> Option<&Field> {
        let is_cut = |slot: &&Slot| {
            let mut outline = Outline::default();
            slot.column.outline(&mut outline);
            outline.is_cut_by(projection)
        };
        let slots = self.outline.is_cut_by(projection).then_some(&self.slots)?;
        slots.iter().find(is_cut).map(|slot| &slot.field)
    }

    /// The paths and members' labels that were looked for, and that no object has had. They are
    /// probably typos.
    pub fn unseen(&self) -> impl Iterator<Item = &Field> {
        let may_be_typo = |slot: &&Slot| !slot.is_supplied || slot.field.cluster_label().is_some();
        let slots = self.slots.iter().filter(|slot| slot.is_seen == Some(false));
        slots.filter(may_be_typo).map(|slot| &slot.field)
    }

    pub(super) fn column(&self, at: usize) -> &Column {
        &self.slots[at].column
    }

    pub(super) fn is_header(&self, at: usize) -> bool {
        matches!(self.column(at).source, Source::Header(_))
    }

    pub(super) fn values(&self, at: usize) -> &[Value] {
        &self.values[at]
    }

    pub(super) fn read_header(&mut self, object: &Object) {
        for (slot, values) in self.slots.iter_mut().zip(&mut self.values) {
            if let Source::Header(read) = &slot.column.source {
                slot.set(values, read(object));
            }
        }
    }

    /// Returns whether the values may differ from the last object's.
    pub(super) fn read_body(&mut self, object: &Object) -> Result<bool, Error> {
        if (0..self.slots.len()).all(|at| self.is_header(at)) {
            return Ok(false);
        }
        if let Some(field) = self.dropped_by(object.projection()) {
            return Err(Error::invalid_input(format!(
                "{field} is not cached for {}",
                object.key()
            )));
        }
        let excerpt = self.excerpter.read(object);
        if self.excerpt == excerpt {
            return Ok(false);
        }
        self.excerpt.clear();
        let root = Json::new(excerpt);
        for (slot, values) in self.slots.iter_mut().zip(&mut self.values) {
            match &slot.column.source {
                Source::Header(_) => {}
                Source::Body(_, read) => slot.set(values, read(root)),
                Source::Path(path) => {
                    let nodes = path.all(root).ok_or_else(|| {
                        let (field, key) = (&slot.field, object.key());
                        Error::invalid_input(format!(
                            "{field} takes too much work on {key}; spell out more of it"
                        ))
                    })?;
                    let found: Vec<_> = nodes.into_iter().filter_map(Value::json).collect();
                    slot.set(values, found);
                }
            }
        }
        self.excerpt.extend_from_slice(excerpt);
        Ok(true)
    }
}

impl Slot {
    fn set(&mut self, values: &mut Vec<Value>, found: impl IntoIterator<Item = Value>) {
        values.clear();
        values.extend(found);
        self.is_seen = self.is_seen.max(Some(!values.is_empty()));
    }
}

impl fmt::Debug for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Column").finish_non_exhaustive()
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = Vec::from_iter(self.slots.iter().map(|slot| &slot.field));
        f.debug_tuple("Reader").field(&fields).finish()
    }
}
