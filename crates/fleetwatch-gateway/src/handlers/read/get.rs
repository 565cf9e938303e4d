//! One object.

use fleetwatch::Key;
use http::StatusCode;

use super::{Plan, Read};
use crate::{
    body::{Content, Reply},
    failure::Failure,
    render::Item,
    request::View,
    store::Snapshot,
};

/// How many members a conflict names.
const NAMED: usize = 20;

impl Read {
    pub(super) fn get(self) -> Result<Reply, Failure> {
        let snapshot = self.snapshot()?;
        self.check_version(snapshot.version)?;
        let Plan { coverage, .. } = self.plan(&snapshot)?;
        let (resource, asked) =
            (&snapshot.resource, self.options.target.name.as_deref().unwrap_or(""));
        let subject = format!("{} {asked:?}", resource.group_resource());
        let name = self.selection.name.as_deref().unwrap_or("");
        let lacks_cluster = self.selection.view == View::Qualified && name == asked;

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
                let mut json = Vec::new();
                self.encoder(&snapshot, stored.object.resource())
                    .single(Item::from(stored), &mut json);
                json.push(b'\n');
                return Ok(Content::whole(json).into_reply(coverage.warnings()));
            }
            [] => {
                coverage.admit_absence(self.is_strict())?;
                self.check_not_skipped(&snapshot, name)?;
                Failure::not_found(format!("{subject} not found"))
            }
            ref several => {
                let names: Vec<_> =
                    several.iter().take(NAMED).map(|s| s.object.cluster()).collect();
                let message = format!(
                    "{subject} exists in {} members: {}{}. Ask for {name}@{} under /qualified, \
                     which is the context fleet-qualified",
                    several.len(),
                    names.join(", "),
                    if several.len() > NAMED { " and others" } else { "" },
                    names[0],
                );
                Failure::new(StatusCode::CONFLICT, "Conflict", message)
            }
        };
        Err(failure.about(resource, asked).with_warnings(coverage.warnings()))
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
