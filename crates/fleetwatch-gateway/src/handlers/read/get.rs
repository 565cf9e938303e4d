//! One object.

use fleetwatch::Key;
use http::HeaderValue;

use super::{Read, ambiguity::conflict, coverage::Coverage};
use crate::{
    body::{Content, Reply},
    failure::Failure,
    render::Item,
    request::View,
    store::{MemberSnapshot, Snapshot},
};

impl Read {
    pub(super) fn get(self) -> Result<Reply, Failure> {
        let snapshot = self.snapshot()?;
        let ((member, warnings), mut json) = (self.locate_in(&snapshot)?, Vec::new());
        let (namespace, name) =
            (self.selection.namespace.as_deref(), self.selection.name.as_deref());
        let holdings = snapshot.holdings.iter().filter(|holding| *holding.cluster == member);
        for stored in holdings.filter_map(|holding| holding.objects.get(namespace, name?)) {
            self.encoder(&snapshot, stored.object.resource()).single(Item::from(stored), &mut json);
        }
        json.push(b'\n');
        Ok(Content::whole(json).into_reply(warnings))
    }

    /// As [`locate`](Self::locate), among this replica's own objects.
    pub(super) fn locate_in(
        &self,
        snapshot: &Snapshot,
    ) -> Result<(String, Vec<HeaderValue>), Failure> {
        self.check_version(snapshot.version)?;
        let skipped = || snapshot.holdings.iter().find_map(|holding| self.maybe_skipped(holding));
        self.locate(snapshot, &self.plan(snapshot)?.coverage, skipped)
    }

    /// The member that has the one object which the request means, and what to warn of.
    pub(super) fn locate(
        &self,
        snapshot: &Snapshot,
        coverage: &Coverage,
        skipped: impl FnOnce() -> Option<String>,
    ) -> Result<(String, Vec<HeaderValue>), Failure> {
        let (resource, asked) =
            (&snapshot.resource, self.options.target.name.as_deref().unwrap_or(""));
        let subject = format!("{} {asked:?}", resource.group_resource());
        let name = self.selection.name.as_deref().unwrap_or("");
        let lacks_cluster =
            self.selection.view.qualifies_names(resource.is_namespaced()) && name == asked;

        let namespace = self.selection.namespace.as_deref();
        let failure = match snapshot.copies(namespace, name)[..] {
            // A 404 would tell whoever forgot the cluster that the object is gone.
            [first, ..] if lacks_cluster => Failure::bad_request(format!(
                "{subject} needs its member: names in this view are NAME@CLUSTER, such as {name}@{first}"
            )),
            [member] => {
                coverage.check_can_send_objects(self.is_strict())?;
                return Ok((member.to_owned(), coverage.warnings()));
            }
            [] => {
                coverage.check_can_say_absent(self.is_strict())?;
                skipped().map_or(Ok(()), |cause| Err(Failure::unavailable(cause)))?;
                match self.repeats_member(name) {
                    true => Failure::bad_request(format!(
                        "the member is already chosen, so leave the @CLUSTER out of {subject}"
                    )),
                    false => Failure::not_found(format!("{subject} not found")),
                }
            }
            ref several => conflict(resource, name, several),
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

    /// Why the member may have the object after all. One that a cache had to skip exists, and only
    /// that cache knows its name.
    pub(super) fn maybe_skipped(&self, holding: &MemberSnapshot) -> Option<String> {
        holding.caches.iter().find(|cache| cache.skipped() > 0)?;
        let resource = self.options.target.resource.resource.clone();
        let key = Key::new(&holding.cluster, resource, self.selection.name.as_deref()?)
            .within(self.selection.namespace.as_deref().unwrap_or(""));
        Some(format!("{key} may have been skipped ({})", self.backend.unsure_of(&key)?))
    }
}
