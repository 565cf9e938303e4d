//! What the fields of a query mean, for one resource in one view.

use std::sync::Arc;

use fleetwatch::{
    Error, Object, Reason, ResourceInfo,
    internal::{Column, Field, Value},
};

use crate::{
    backend::Backend,
    definition::Definition,
    fields::Fields,
    members::{CLUSTER_LABEL, Labels},
    render::Printer,
    request::View,
};

pub(super) struct Vocabulary {
    backend: Arc<dyn Backend>,
    view: View,
    resource: ResourceInfo,
    /// The one that says which columns there are.
    definition: Option<Arc<Definition>>,
    printer: Printer,
    pub(super) fields: Fields,
}

/// What the meanings depend on in one member.
#[derive(Clone, Default)]
pub(super) struct MemberContext {
    /// Its definition, unless it is the leading one.
    pub(super) definition: Option<Arc<Definition>>,
    labels: Arc<Labels>,
}

impl Vocabulary {
    pub(super) fn new(
        backend: Arc<dyn Backend>,
        view: &View,
        resource: &ResourceInfo,
        definition: Option<Arc<Definition>>,
    ) -> Self {
        let (group, version, plural) = (resource.group(), resource.version(), resource.plural());
        Self {
            printer: Printer::for_resource(group, version, plural, definition.as_deref()),
            fields: Fields::for_resource(group, version, plural, definition.as_deref()),
            view: view.clone(),
            resource: resource.clone(),
            backend,
            definition,
        }
    }

    /// Is the same for two that give the objects of one resource the same values.
    pub(super) fn identity(&self) -> impl std::hash::Hash {
        (std::mem::discriminant(&self.view), &self.definition)
    }

    /// Whether some of `fields` can mean different things in different members.
    pub(super) fn varies<'a>(&self, mut fields: impl Iterator<Item = &'a Field>) -> bool {
        fields.any(|own| {
            own.cluster_label().is_some() || (own.is_column() && self.definition.is_some())
        })
    }

    pub(super) fn local(&self, member: &str, labels: &Arc<Labels>) -> MemberContext {
        let own = |leading| {
            self.backend
                .definition(member, self.resource.group_resource())
                .filter(|own| own != leading)
        };
        MemberContext {
            definition: self.definition.as_ref().and_then(own),
            labels: Arc::clone(labels),
        }
    }

    /// The columns that kubectl prints without `-o wide`, after the member and the namespace.
    pub(super) fn printed(&self) -> Vec<Field> {
        let shown = self.printer.columns().iter().filter(|column| !column.is_wide());
        let namespace = self.resource.is_namespaced().then(|| "NAMESPACE".to_owned());
        let headings = namespace.into_iter().chain(shown.map(|column| column.heading()));
        let mut all = Vec::from_iter("CLUSTER".parse::<Field>());
        for field in headings.filter_map(|heading| heading.parse::<Field>().ok()) {
            all.extend((field.is_column() && !all.contains(&field)).then_some(field));
        }
        all
    }

    /// `None` for a field that means what it does anywhere.
    pub(super) fn column(
        &self,
        field: &Field,
        local: &MemberContext,
    ) -> Result<Option<Column>, Error> {
        if let Some(key) = field.cluster_label() {
            let value = local.labels.get(key).map(Value::text);
            return Ok(Some(Column::of_header(move |_| value.clone())));
        }
        let qualifies_names = self.view.qualifies_names(self.resource.is_namespaced());
        Ok(Some(match (field.as_str(), field.keys().as_deref()) {
            ("NAME", _) | (_, Some(["metadata", "name"])) => {
                shown(|own| Some(own.name()), qualifies_names)
            }
            (heading, _)
                if field.is_column()
                    && let Some(own) = self.printed_column(heading, local) =>
            {
                own
            }
            ("NAMESPACE", _) | (_, Some(["metadata", "namespace"])) => {
                shown(Object::namespace, self.view == View::Partitioned)
            }
            (_, Some(["metadata", "labels", CLUSTER_LABEL])) if self.view.member().is_none() => {
                shown(|own| Some(own.cluster()), false)
            }
            (heading, _) if field.is_column() => return Err(self.no_column(heading)),
            (path, _) => return Ok(self.fields.column(path)),
        }))
    }

    fn printed_column(&self, heading: &str, local: &MemberContext) -> Option<Column> {
        let own = local
            .definition
            .as_ref()
            .and_then(|own| self.printer.read_as(own, self.resource.version()));
        // Every object has an age, even if its CRD does not print it.
        let plain = || Printer::for_resource("", "", "", None).query_column(heading);
        own.as_ref().unwrap_or(&self.printer).query_column(heading).or_else(plain)
    }

    fn no_column(&self, heading: &str) -> Error {
        let all = Vec::from_iter(self.printer.columns().iter().map(|column| column.heading()));
        let resource = self.resource.group_resource();
        let message = format!("{resource} have no column {heading}; theirs are {}", all.join(", "));
        Error::new(Reason::InvalidInput, message)
    }
}

fn shown(text: fn(&Object) -> Option<&str>, is_qualified: bool) -> Column {
    Column::of_header(move |object| {
        let own = text(object)?;
        Some(if is_qualified {
            Value::text(format!("{own}@{}", object.cluster()))
        } else {
            Value::text(own)
        })
    })
}
