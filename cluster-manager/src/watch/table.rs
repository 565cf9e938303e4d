//! An aligned table, for people.

use std::borrow::Cow;

use fleetwatch::{DeleteCause, Event, Object};

use crate::columns::Columns;

/// The name comes last, so that it needs no width.
const HEADER: [&str; 5] = ["EVENT", "CLUSTER", "RESOURCE", "NAMESPACE", "NAME"];

/// Rows go out before later ones are known. When one needs wider columns, a new header starts them.
#[derive(Debug)]
pub(super) struct Table {
    columns: Columns,
    has_header: bool,
}

impl Table {
    pub(super) fn new<'a>(clusters: impl Iterator<Item = &'a str>) -> Self {
        let mut columns = Columns::new(&HEADER);
        clusters.for_each(|cluster| columns.widen(&["MODIFIED", cluster]));
        Self { columns, has_header: false }
    }

    /// Sorts what has no order of its own, fits the columns, and writes a header if one is due.
    pub(super) fn prepare(&mut self, events: &mut [Event], out: &mut String) {
        events.sort_by(|a, b| a.cluster().cmp(b.cluster()));
        let commute = |a: &Event, b: &Event| {
            matches!(
                (a, b),
                (Event::Added(_), Event::Added(_)) | (Event::Deleted { .. }, Event::Deleted { .. })
            )
        };
        for run in events.chunk_by_mut(commute) {
            run.sort_by(|a, b| a.object().map(rank).cmp(&b.object().map(rank)));
        }

        let (before, mut rows) = (self.columns.clone(), events.iter().filter_map(cells).peekable());
        if rows.peek().is_none() {
            return;
        }
        rows.for_each(|row| self.columns.widen(&row));
        if !self.has_header || self.columns != before {
            out.extend(self.has_header.then_some('\n'));
            self.columns.write(&HEADER, out);
            self.has_header = true;
        }
    }

    pub(super) fn row(&self, event: &Event, out: &mut String) {
        if let Some(cells) = cells(event) {
            self.columns.write(&cells, out);
        }
    }
}

fn rank(object: &Object) -> (&str, &str, Option<&str>, &str) {
    (object.cluster(), object.resource().plural(), object.namespace(), object.name())
}

fn cells(event: &Event) -> Option<[Cow<'_, str>; 5]> {
    let object = event.object()?;
    let name = object.name();
    let (kind, name) = match event {
        Event::Added(_) => ("ADDED", name.into()),
        Event::Deleted { cause: DeleteCause::Deleted, .. } => ("DELETED", name.into()),
        Event::Deleted { cause, .. } => ("DELETED", format!("{name} ({cause})").into()),
        _ => ("MODIFIED", name.into()),
    };
    let resource = object.resource().group_resource().to_string();
    let namespace = object.namespace().unwrap_or("-");
    Some([kind.into(), object.cluster().into(), resource.into(), namespace.into(), name])
}
