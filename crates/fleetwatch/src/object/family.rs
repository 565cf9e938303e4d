//! Which template an object is likely to resemble.

use std::{
    borrow::Cow,
    hash::BuildHasher,
    iter,
    sync::{Arc, Weak},
};

use foldhash::{HashMap, fast::FixedState};
use smallvec::SmallVec;

use super::{Json, Scanned, template::Template};

/// Each thread keeps one template unpacked, so a larger one is never shared.
const MAX_SHARED_BYTES: usize = 128 << 10;

/// A table of fewer families than this is not worth shrinking.
const MIN_TRIMMED: usize = 256;

/// The latest template of each family. An object is in up to three, each within its namespace:
///
/// 1. those whose names differ only after the last dash, as those of a workload's pods do;
/// 2. those with the same owner;
/// 3. those whose owners' names differ only after the last dash, as a CronJob's Jobs do.
///
/// A wrong guess costs only time.
#[derive(Default)]
pub(super) struct Families(HashMap<u32, Family>);

struct Family {
    template: Weak<Template>,
    /// A hash of the name of the object that the template was made from.
    source_name: u32,
}

impl Families {
    /// Appends a patch for `scanned` and returns its template, if that beats a new template.
    pub(super) fn patch(&self, scanned: &Scanned<'_>, out: &mut Vec<u8>) -> Option<Arc<Template>> {
        let mut tried = SmallVec::<[_; 3]>::new();
        let families = keys(scanned).filter_map(|key| self.0.get(&key));
        for family in families {
            if !tried.contains(&family.template.as_ptr()) {
                tried.push(family.template.as_ptr());
                if let Some(template) = family.patch(scanned, out) {
                    return Some(template);
                }
            }
        }
        None
    }

    /// Shrinks, if there are far more families than the `live` objects could have.
    pub(super) fn trim(&mut self, live: usize) {
        if self.0.len() > 4 * live + MIN_TRIMMED {
            self.0.retain(|_, family| family.template.strong_count() > 0);
            // Queued events may keep the templates of deleted objects alive, so that the table is
            // still too large. Emptying it is then cheaper than sweeping it at every call.
            if self.0.len() > 2 * live {
                self.0.clear();
            }
            self.0.shrink_to_fit();
        }
    }

    /// Makes the template of `scanned` that of its families.
    pub(super) fn set_template(&mut self, scanned: &Scanned<'_>, template: &Arc<Template>) {
        self.insert(keys(scanned), scanned.name(), template);
    }

    /// As [`set_template`](Self::set_template), for a restored object. The families by owner are
    /// left out, since finding the owner would take unpacking the object.
    pub(super) fn restore(
        &mut self,
        namespace: Option<&str>,
        name: &str,
        template: &Arc<Template>,
    ) {
        self.insert(iter::once(hash((namespace, stem(name)))), name, template);
    }

    fn insert(
        &mut self,
        keys: impl Iterator<Item = u32>,
        source_name: &str,
        template: &Arc<Template>,
    ) {
        if template.len > MAX_SHARED_BYTES {
            return;
        }
        if self.0.len() + 3 > self.0.capacity() {
            self.0.retain(|_, family| family.template.strong_count() > 0);
            // Room for half as many again, so that a sweep that frees little is not soon repeated.
            self.0.reserve(self.0.len() / 2);
            self.0.shrink_to(self.0.len() * 2);
        }
        let source_name = hash(source_name);
        for key in keys {
            self.0.insert(key, Family { template: Arc::downgrade(template), source_name });
        }
    }
}

impl Family {
    fn patch(&self, scanned: &Scanned<'_>, out: &mut Vec<u8>) -> Option<Arc<Template>> {
        let is_alone =
            self.template.strong_count() == 1 && self.source_name == hash(scanned.name());
        let template = self.template.upgrade()?;
        let limit = match is_alone {
            // The template was made from an earlier version of this object, and a new template
            // would free it. So a patch saves nothing here, and has to be small.
            true => template.size() / 5,
            false => (template.size() * 2 / 3).max(template.len / 10),
        };
        let may_fit = scanned.body.len() <= template.len + 2 * limit;
        (may_fit && template.diff(scanned, limit, out)).then_some(template)
    }
}

/// The keys of the object's families, the most similar first. The owner is read only if the first
/// family has no template that fits.
fn keys<'a>(scanned: &'a Scanned<'_>) -> impl Iterator<Item = u32> + 'a {
    let key = |name: &str| hash((scanned.namespace(), name));
    let by_owner = iter::once_with(|| owner(scanned)).flatten();
    iter::once(key(stem(scanned.name())))
        .chain(by_owner.flat_map(move |owner| [key(&owner), key(stem(&owner))]))
}

fn stem(name: &str) -> &str {
    name.rsplit_once('-').map_or(name, |(stem, _)| stem)
}

/// The name of the first owner. This reads no further than the metadata.
fn owner<'a>(scanned: &Scanned<'a>) -> Option<Cow<'a, str>> {
    let first = |json: Json<'a>, key| Some(json.entries().find(|(own, _)| own.is_text(key))?.1);
    let owners = first(first(Json::new(scanned.body), "metadata")?, "ownerReferences")?;
    first(owners.elements().next()?, "name")?.text()
}

/// A fixed seed makes memory use repeatable.
fn hash(value: impl std::hash::Hash) -> u32 {
    FixedState::with_seed(0).hash_one(value) as u32
}
