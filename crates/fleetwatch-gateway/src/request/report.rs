//! What a client wants to know about the objects of a list, in place of the objects.

use fleetwatch::internal::Field;

use crate::failure::Failure;

#[derive(Clone, Debug)]
pub(crate) enum Report {
    /// A row for each object. Without `columns`, they are those that kubectl prints.
    Rows { columns: Option<Vec<Field>>, sort_by: Option<Field>, is_reversed: bool },
    /// A row for each combination of these fields' values, with how many objects have it.
    Counts(Vec<Field>),
}

impl Report {
    pub(super) fn parse(query: &str) -> Result<Self, Failure> {
        let text = |name: &str| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            pairs.find(|(own, _)| own == name).map(|(_, value)| value)
        };
        let fields = |name| {
            text(name).map(|list| Field::list(&list)).transpose().map_err(Failure::bad_request)
        };
        let Some(count_by) = fields("countBy")? else {
            let sort_by = text("sortBy").map(|field| field.parse()).transpose();
            return Ok(Self::Rows {
                columns: fields("columns")?,
                sort_by: sort_by.map_err(Failure::bad_request)?,
                is_reversed: text("reverse").is_some_and(|value| value == "true"),
            });
        };
        match ["columns", "sortBy", "reverse", "limit"]
            .into_iter()
            .find(|name| text(name).is_some())
        {
            Some(name) => Err(Failure::bad_request(format!("countBy takes no {name}"))),
            None => Ok(Self::Counts(count_by)),
        }
    }
}
