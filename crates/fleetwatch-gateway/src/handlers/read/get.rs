//! One object.

use fleetwatch::Key;
use http::HeaderValue;

use super::{Plan, Read, ambiguity::conflict};
use crate::{
    body::{Content, Reply},
    failure::Failure,
    render::Item,
    request::View,
    store::{Snapshot, Stored},
};

impl Read {
    pub(super) fn get(self) -> Result<Reply, Failure> {
        let snapshot = self.snapshot()?;
        let ((stored, warnings), mut json) = (self.find(&snapshot)?, Vec::new());
        self.encoder(&snapshot, stored.object.resource()).single(Item::from(&stored), &mut json);
        json.push(b'\n');
        Ok(Content::whole(json).into_reply(warnings))
    }

    /// The one object that the request means, and what to warn of.
    pub(super) fn find(&self, snapshot: &Snapshot) -> Result<(Stored, Vec<HeaderValue>), Failure> {
        self.check_version(snapshot.version)?;
        let Plan { coverage, .. } = self.plan(snapshot)?;
        let (resource, asked) =
            (&snapshot.resource, self.options.target.name.as_deref().unwrap_or(""));
        let subject = format!("{} {asked:?}", resource.group_resource());
        let name = self.selection.name.as_deref().unwrap_or("");
        let lacks_cluster =
            self.selection.view.qualifies_names(resource.is_namespaced()) && name == asked;

        let namespace = self.selection.namespace.as_deref();
        let found = snapshot.holdings.iter().filter_map(|each| each.objects.get(namespace, name));
        let failure = match found.collect::<Vec<_>>()[..] {
            // A 404 would tell whoever forgot the cluster that the object is gone.
            [first, ..] if lacks_cluster => Failure::bad_request(format!(
                "{subject} needs its member: names in this view are NAME@CLUSTER, such as {name}@{}",
                first.object.cluster()
            )),
            [stored] => {
                coverage.admit_objects(self.is_strict())?;
                return Ok((stored.clone(), coverage.warnings()));
            }
            [] => {
                coverage.admit_absence(self.is_strict())?;
                self.check_not_skipped(snapshot, name)?;
                match self.repeats_member(name) {
                    true => Failure::bad_request(format!(
                        "the member is already chosen, so leave the @CLUSTER out of {subject}"
                    )),
                    false => Failure::not_found(format!("{subject} not found")),
                }
            }
            ref several => conflict(&Vec::from_iter(several.iter().map(|stored| &stored.object))),
        };
        Err(failure.about(resource, asked).with_warnings(coverage.warnings()))
    }

    /// Whether `name` ends in the member that the view or the namespace has named. A 404 would tell
    /// whoever meant that as `NAME@CLUSTER` that the object is gone.
    fn repeats_member(&self, name: &str) -> bool {
        let named =
            self.selection.members.named().filter(|_| self.selection.view != View::Qualified);
        named.zip(name.rsplit_once('@')).is_some_and(|(named, (_, suffix))| named.contains(suffix))
    }

    /// An object that a cache had to skip exists, and only that cache knows its name.
    fn check_not_skipped(&self, snapshot: &Snapshot, name: &str) -> Result<(), Failure> {
        let caches = snapshot.holdings.iter().flat_map(|holding| &holding.caches);
        for cache in caches.filter(|cache| cache.skipped() > 0) {
            let key = Key::new(cache.cluster(), snapshot.resource.group_resource().clone(), name)
                .within(self.selection.namespace.as_deref().unwrap_or(""));
            if let Some(cache) = self.backend.unsure_of(&key) {
                return Err(Failure::unavailable(format!("{key} may have been skipped ({cache})")));
            }
        }
        Ok(())
    }
}
