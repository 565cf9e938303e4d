//! Which template an object is likely to resemble.

use std::{
    hash::BuildHasher,
    sync::{Arc, Weak},
};

use foldhash::{HashMap, fast::FixedState};

use super::{Scanned, template::Template};

/// Each thread keeps one template unpacked, so a larger one is never shared.
const MAX_SHARED_BYTES: usize = 128 << 10;

/// A table of fewer families than this is not worth shrinking.
const MIN_TRIMMED: usize = 256;

/// The latest template of each family: the objects of a namespace whose names differ only after
/// the last dash, as those of a workload's pods do. A wrong guess costs only time.
#[derive(Default)]
pub(super) struct Families(HashMap<u32, Family>);

struct Family {
    template: Weak<Template>,
    /// A hash of the name of the object that the template was made from.
    founder: u32,
}

impl Families {
    /// Appends a patch for `scanned` and returns its template, if that beats a new template.
    pub(super) fn patch(&self, scanned: &Scanned<'_>, out: &mut Vec<u8>) -> Option<Arc<Template>> {
        let family = self.0.get(&key(scanned))?;
        let is_alone =
            family.template.strong_count() == 1 && family.founder == hash(scanned.name());
        let template = family.template.upgrade()?;
        let limit = match is_alone {
            // A new template would free the old one, so here every byte of a patch is a loss.
            true => template.size() / 5,
            false => (template.size() * 2 / 3).max(template.len / 10),
        };
        let may_fit = scanned.body.len() <= template.len + 2 * limit;
        (may_fit && template.diff(scanned, limit, out)).then_some(template)
    }

    /// Shrinks, if there are far more families than the `live` objects could have.
    pub(super) fn trim(&mut self, live: usize) {
        if self.0.len() > 4 * live + MIN_TRIMMED {
            self.0.retain(|_, family| family.template.strong_count() > 0);
            // Queued events may keep the deleted alive. Starting afresh beats sweeping each time.
            if self.0.len() > 2 * live {
                self.0.clear();
            }
            self.0.shrink_to_fit();
        }
    }

    /// Makes the template of `scanned` that of its family.
    pub(super) fn found(&mut self, scanned: &Scanned<'_>, template: &Arc<Template>) {
        if template.len > MAX_SHARED_BYTES {
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, family| family.template.strong_count() > 0);
            // Room for half as many again, so that a sweep that frees little is not soon repeated.
            self.0.reserve(self.0.len() / 2);
            self.0.shrink_to(self.0.len() * 2);
        }
        let family = Family { template: Arc::downgrade(template), founder: hash(scanned.name()) };
        self.0.insert(key(scanned), family);
    }
}

fn key(scanned: &Scanned<'_>) -> u32 {
    let name = scanned.name();
    hash((scanned.namespace(), name.rsplit_once('-').map_or(name, |(stem, _)| stem)))
}

/// A fixed seed makes memory use repeatable.
fn hash(value: impl std::hash::Hash) -> u32 {
    FixedState::with_seed(0).hash_one(value) as u32
}
