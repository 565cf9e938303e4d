//! An aligned table, for people.

use std::{borrow::Cow, iter};

use fleetwatch::{DeleteCause, Event, Object};
use unicode_width::UnicodeWidthStr;

use crate::terminal::inert;

/// The name comes last, so that it needs no width.
const HEADER: [&str; 5] = ["EVENT", "CLUSTER", "RESOURCE", "NAMESPACE", "NAME"];
const GAP: usize = 3;
/// No real cell is wider. One that is pushes its own row out of line, and no other.
const WIDEST: usize = 128;

/// Rows go out before later ones are known. When one needs wider columns, a new header starts them.
#[derive(Debug)]
pub(super) struct Table {
    widths: [usize; 4],
    has_header: bool,
}

impl Table {
    pub(super) fn new<'a>(clusters: impl Iterator<Item = &'a str>) -> Self {
        let mut table = Self { widths: [0; 4], has_header: false };
        table.widen(&HEADER);
        clusters.for_each(|cluster| table.widen(&["MODIFIED", cluster]));
        table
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

        let (before, mut rows) = (self.widths, events.iter().filter_map(cells).peekable());
        if rows.peek().is_none() {
            return;
        }
        rows.for_each(|row| self.widen(&row));
        if !self.has_header || self.widths != before {
            out.extend(self.has_header.then_some('\n'));
            self.write(&HEADER, out);
            self.has_header = true;
        }
    }

    pub(super) fn row(&self, event: &Event, out: &mut String) {
        if let Some(cells) = cells(event) {
            self.write(&cells, out);
        }
    }

    fn widen(&mut self, cells: &[impl AsRef<str>]) {
        for (width, cell) in self.widths.iter_mut().zip(cells) {
            *width = inert(cell.as_ref()).width().clamp(*width, WIDEST);
        }
    }

    fn write(&self, cells: &[impl AsRef<str>; 5], out: &mut String) {
        for (column, cell) in cells.iter().enumerate() {
            let cell = inert(cell.as_ref());
            out.push_str(&cell);
            match self.widths.get(column) {
                Some(width) => {
                    out.extend(iter::repeat_n(' ', width.saturating_sub(cell.width()) + GAP))
                }
                None => out.push('\n'),
            }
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
