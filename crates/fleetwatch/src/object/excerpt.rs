//! A few fields of many objects, without unpacking each one.
//!
//! An *excerpt* is an object's JSON with only the members that an [`Outline`] names. It is cut once
//! for each template. An object's own excerpt follows from that and its patch, as long as the edits
//! before the last byte that was needed only change text within values. Most do: replicas differ
//! in names, times and addresses.

use std::{ops::Range, sync::Arc};

use smallvec::{SmallVec, smallvec};

use super::{
    Json, Object, Outline,
    json::{peek, take_rest, take_separator, take_value},
    patch,
    template::Template,
};

/// The replicas of a workload are neighbours by name, but may be spread over a few templates.
const TEMPLATES: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Excerpter {
    outline: Outline,
    /// The latest comes first.
    templates: Vec<Known>,
    /// A buffer for an object that has to be unpacked, because its excerpt does not follow from its
    /// template's.
    body: Vec<u8>,
    own: Excerpt,
}

#[derive(Clone)]
struct Known {
    template: Arc<Template>,
    body: Vec<u8>,
    excerpt: Excerpt,
}

/// An excerpt, and where in the body it came from.
#[derive(Clone, Default)]
struct Excerpt {
    json: Vec<u8>,
    /// In the order of the body.
    editable_ranges: Vec<EditableRange>,
    /// Nothing after this byte was needed.
    needed_until: usize,
}

/// A part of the body in which text can change without any other change to the excerpt.
#[derive(Clone)]
struct EditableRange {
    range: Range<usize>,
    /// Where it starts in the excerpt, unless it was left out.
    copy: Option<usize>,
}

impl Excerpter {
    pub(crate) fn new(outline: Outline) -> Self {
        Self { outline, ..Self::default() }
    }

    /// Of two equal keys, an excerpt has the first.
    pub(crate) fn read(&mut self, object: &Object) -> &[u8] {
        self.body.clear();
        if self.outline.reads_type() {
            object.write_json(&mut self.body);
        } else {
            self.bring_forward(&object.header().template);
            let Known { body, excerpt, .. } = &self.templates[0];
            let (patch, uid) = (object.patch(), object.uid().as_bytes());
            match excerpt.edit(body, patch::edits(patch, uid), &mut self.own.json) {
                Some(false) => return &excerpt.json,
                Some(true) => return &self.own.json,
                None => patch::apply(body, patch, uid, &mut self.body),
            }
        }
        self.own.cut(&self.body, &self.outline);
        &self.own.json
    }

    fn bring_forward(&mut self, template: &Arc<Template>) {
        let found = self.templates.iter().position(|known| Arc::ptr_eq(&known.template, template));
        let at = found.unwrap_or_else(|| {
            let oldest =
                (self.templates.len() == TEMPLATES).then(|| self.templates.pop()).flatten();
            let (mut body, mut excerpt) =
                oldest.map(|own| (own.body, own.excerpt)).unwrap_or_default();
            body.clear();
            template.packed(|packed| packed.unpack(&mut body));
            excerpt.cut(&body, &self.outline);
            self.templates.push(Known { template: Arc::clone(template), body, excerpt });
            self.templates.len() - 1
        });
        self.templates[..=at].rotate_right(1);
    }
}

impl Excerpt {
    fn cut(&mut self, body: &[u8], outline: &Outline) {
        self.json.clear();
        self.editable_ranges.clear();
        // This cannot fail, because the body was checked when it was scanned.
        self.take(body, &mut &*body, outline, true);
    }

    /// Reads the value at the start of `input`. `is_last` says that nothing after it is wanted, so
    /// that reading can stop at its last wanted member.
    fn take(
        &mut self,
        body: &[u8],
        input: &mut &[u8],
        outline: &Outline,
        is_last: bool,
    ) -> Option<()> {
        match peek(input)? {
            b'{' if !outline.is_whole() => return self.take_members(body, input, outline, is_last),
            b'[' if !outline.is_whole() => {
                *input = &input[1..];
                self.json.push(b'[');
                while peek(input)? != b']' {
                    self.take(body, input, outline, false)?;
                    self.json.push(b',');
                }
                *input = &input[1..];
                self.close(b']');
                self.needed_until = body.len() - input.len();
                take_separator(input);
            }
            _ => {
                let value = take_value(input)?;
                let range = range_in(body, value);
                self.needed_until = range.end;
                // Otherwise it may be a number in an array, which one comma would make two.
                if outline.is_whole() {
                    self.editable_ranges.push(EditableRange { range, copy: Some(self.json.len()) });
                }
                self.json.extend_from_slice(value.as_bytes());
            }
        }
        Some(())
    }

    fn take_members(
        &mut self,
        body: &[u8],
        input: &mut &[u8],
        outline: &Outline,
        is_last: bool,
    ) -> Option<()> {
        let (wanted, mut left) = (outline.members(), outline.members().len());
        let mut is_taken: SmallVec<[bool; 16]> = smallvec![false; left];
        *input = &input[1..];
        self.json.push(b'{');
        self.needed_until = body.len() - input.len();
        while left > 0
            && let Some(key) = take_value(input)
        {
            let found = (0..wanted.len()).find(|at| !is_taken[*at] && key.is_text(&wanted[*at].0));
            let Some(at) = found else {
                self.editable_ranges
                    .push(EditableRange { range: range_in(body, take_value(input)?), copy: None });
                continue;
            };
            (is_taken[at], left) = (true, left - 1);
            self.json.extend_from_slice(key.as_bytes());
            self.json.push(b':');
            self.take(body, input, &wanted[at].1, is_last && left == 0)?;
            self.json.push(b',');
        }
        self.close(b'}');
        if left > 0 || !is_last {
            let rest = body.len() - input.len();
            take_rest(input)?;
            self.needed_until = body.len() - input.len();
            let range = rest..self.needed_until - 1;
            self.editable_ranges
                .extend((!range.is_empty()).then_some(EditableRange { range, copy: None }));
            take_separator(input);
        }
        Some(())
    }

    fn close(&mut self, bracket: u8) {
        self.json.pop_if(|last| *last == b',');
        self.json.push(bracket);
    }

    /// Whether the edits change the excerpt, which `out` then holds. `None` if only the whole body
    /// can tell.
    fn edit<'a>(
        &self,
        body: &[u8],
        edits: impl Iterator<Item = patch::Edit<'a>>,
        out: &mut Vec<u8>,
    ) -> Option<bool> {
        let (mut editable_ranges, mut copied) = (self.editable_ranges.iter().peekable(), None);
        out.clear();
        for edit in edits.take_while(|edit| edit.start <= self.needed_until) {
            while editable_ranges.next_if(|zone| zone.range.end < edit.resume).is_some() {}
            let EditableRange { range, copy } = editable_ranges.peek()?;
            if edit.start < range.start || !edit.keeps_structure(body) {
                return None;
            }
            if let Some(copy) = copy {
                let place = |in_body: usize| copy + in_body - range.start;
                out.extend_from_slice(&self.json[copied.unwrap_or(0)..place(edit.start)]);
                edit.write(out);
                copied = Some(place(edit.resume));
            }
        }
        copied.iter().for_each(|&copied| out.extend_from_slice(&self.json[copied..]));
        Some(copied.is_some())
    }
}

fn range_in(body: &[u8], part: Json<'_>) -> Range<usize> {
    let start = part.as_bytes().as_ptr().addr() - body.as_ptr().addr();
    start..start + part.as_bytes().len()
}

#[cfg(test)]
mod tests;
