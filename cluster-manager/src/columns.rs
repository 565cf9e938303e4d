//! Text in aligned columns, for people.

use std::iter;

use unicode_width::UnicodeWidthStr;

use crate::terminal::escape_controls;

const GAP: usize = 3;
/// A cell that is wider pushes its own row out of line, and no other.
const WIDEST: usize = 128;

/// The widths of all columns but the last, which needs none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Columns(Vec<usize>);

impl Columns {
    pub(crate) fn new(header: &[impl AsRef<str>]) -> Self {
        let mut columns = Self(vec![0; header.len().saturating_sub(1)]);
        columns.widen(header);
        columns
    }

    pub(crate) fn widen(&mut self, cells: &[impl AsRef<str>]) {
        for (width, cell) in self.0.iter_mut().zip(cells) {
            *width = escape_controls(cell.as_ref()).width().clamp(*width, WIDEST);
        }
    }

    /// Appends one line, with the control characters of its cells escaped.
    pub(crate) fn write(&self, cells: &[impl AsRef<str>], out: &mut String) {
        for (column, cell) in cells.iter().enumerate() {
            let cell = escape_controls(cell.as_ref());
            out.push_str(&cell);
            match self.0.get(column) {
                Some(width) => {
                    out.extend(iter::repeat_n(' ', width.saturating_sub(cell.width()) + GAP))
                }
                None => out.push('\n'),
            }
        }
    }
}
