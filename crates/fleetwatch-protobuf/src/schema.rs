//! The tables of one kind, in the form that the conversion follows.

use std::fmt;

use crate::tables::{MINORS, Tables};

/// Both the numbers and the count of a message's fields are below this, so a set of them is a `u64`.
pub(crate) const MAX_FIELDS: usize = 64;

/// How one kind is written by one version of Kubernetes.
///
/// Making one takes a fraction of a millisecond, so share it among the responses for that kind.
pub struct Schema {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) messages: Vec<Message>,
    pub(crate) root: usize,
    pub(crate) list_metadata: usize,
    pub(crate) status: usize,
}

#[derive(Clone)]
pub(crate) struct Message {
    pub(crate) name: &'static str,
    /// In the order of the JSON.
    pub(crate) fields: Box<[Field]>,
    /// For each field number, its place in `fields`, or else a place past their end.
    pub(crate) places: [u8; MAX_FIELDS],
    /// The places of the fields that are written even if they are absent.
    pub(crate) always: u64,
}

#[derive(Clone)]
pub(crate) struct Field {
    /// The JSON name in quotes, and a colon. It is empty for a field that is inlined.
    pub(crate) key: Box<[u8]>,
    pub(crate) shape: Shape,
    pub(crate) value: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Go sends such a field even when it is zero.
    Plain,
    /// As `Plain`, but a zero value is left out of the JSON.
    PlainUnlessZero,
    Pointer,
    List,
    Map,
    /// It is passed over.
    Dropped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Value {
    String,
    Bool,
    Integer,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// A message around JSON text.
    Json,
    /// A message around a list of strings.
    Strings,
    Message(u16),
    /// A message whose JSON starts with its kind.
    Object(u16),
}

impl Schema {
    /// The schema of a kind in Kubernetes 1.`minor`. It is `None` if that kind is not built in, or
    /// if the version is older than 1.30. A version newer than 1.37 gets the schema of 1.37.
    ///
    /// Any resource can be read as the kind `PartialObjectMetadata` of `meta.k8s.io/v1`.
    pub fn find(minor: u32, api_version: &str, kind: &str) -> Option<Self> {
        let mut builder =
            Builder { tables: Tables::of(minor.min(*MINORS.end())), messages: Vec::new() };
        let package = if api_version == "meta.k8s.io/v1" { "meta" } else { api_version };
        let [list_metadata, status, root] =
            ["meta.ListMeta", "meta.Status", &format!("{package}.{kind}")]
                .map(|name| builder.message(name));
        Some(Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            root: root?,
            list_metadata: list_metadata?,
            status: status?,
            messages: builder.messages,
        })
    }

    /// Leaves out each object's `metadata.managedFields`, without spending time on them.
    #[must_use]
    pub fn without_managed_fields(mut self) -> Self {
        let copy = self.messages.len() as u16;
        let metadata = self.messages[self.root].field("metadata");
        if let Some(Value::Message(index)) = metadata.map(|field| &mut field.value) {
            // A pod template's metadata is the same message, but keeps its `managedFields`. So only
            // the object's own metadata gets the changed copy.
            let shared = std::mem::replace(index, copy);
            let mut own = self.messages[usize::from(shared)].clone();
            own.field("managedFields").into_iter().for_each(|field| field.shape = Shape::Dropped);
            self.messages.push(own);
        }
        self
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schema").field(&self.api_version).field(&self.kind).finish()
    }
}

impl Message {
    fn field(&mut self, name: &str) -> Option<&mut Field> {
        self.fields.iter_mut().find(|field| field.key == key(name))
    }
}

fn key(name: &str) -> Box<[u8]> {
    if name.is_empty() { Box::default() } else { format!("\"{name}\":").into_bytes().into() }
}

struct Builder {
    tables: Tables,
    messages: Vec<Message>,
}

impl Builder {
    /// Adds a message and all that it contains, and returns its index.
    fn message(&mut self, name: &str) -> Option<usize> {
        if let Some(known) = self.messages.iter().position(|message| message.name == name) {
            return Some(known);
        }
        let (name, text) = self.tables.get(name)?;
        let (package, _) = name.rsplit_once('.')?;
        let (mut fields, mut places, mut always) = (Vec::new(), [u8::MAX; MAX_FIELDS], 0);
        // The message gets its index before its fields are added, since it may contain itself.
        let index = self.messages.len();
        self.messages.push(Message { name, fields: Box::default(), places, always });
        for (place, text) in (0..MAX_FIELDS as u8).zip(text.split_terminator(' ')) {
            let (number, text) = text.split_once(':')?;
            let (name, form) = text.split_once(':')?;
            let (form, omits_empty) =
                form.strip_suffix('?').map_or((form, false), |own| (own, true));
            let (shape, value) = match form.split_at(form.find(|c: char| !"*[]{}".contains(c))?) {
                ("", value) if omits_empty => (Shape::PlainUnlessZero, value),
                ("", value) => (Shape::Plain, value),
                ("*", value) => (Shape::Pointer, value),
                ("[]", value) => (Shape::List, value),
                ("{}", value) => (Shape::Map, value),
                _ => return None,
            };
            *places.get_mut(number.parse::<usize>().ok()?)? = place;
            always |= u64::from(!omits_empty) << place;
            fields.push(Field { key: key(name), shape, value: self.value(value, package)? });
        }
        self.messages[index] = Message { name, fields: fields.into(), places, always };
        Some(index)
    }

    fn value(&mut self, text: &str, package: &str) -> Option<Value> {
        let mut message = |name: &str| {
            let full =
                if name.contains('.') { name.to_owned() } else { format!("{package}.{name}") };
            self.message(&full)?.try_into().ok()
        };
        Some(match text {
            "string" => Value::String,
            "bool" => Value::Bool,
            "int" => Value::Integer,
            "bytes" => Value::Bytes,
            "time" => Value::Time,
            "microtime" => Value::MicroTime,
            "quantity" => Value::Quantity,
            "intorstring" => Value::IntOrString,
            "json" => Value::Json,
            "strings" => Value::Strings,
            _ if let Some(name) = text.strip_prefix('+') => Value::Object(message(name)?),
            name => Value::Message(message(name)?),
        })
    }
}
