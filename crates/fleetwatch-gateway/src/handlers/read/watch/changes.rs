//! The entries of the log, as one watch sees them.

use std::sync::Arc;

use fleetwatch::{DeleteCause, Object};

use super::{End, Senders, Watcher};
use crate::{
    body::Sink,
    failure::Failure,
    handlers::read::{
        CHUNK, STRIDE,
        change_matcher::{Matched, Redefined},
        coverage::can_answer_alone,
        protocol::Tag,
    },
    render::{self, Item},
    resource::is_same_form,
    store::{Change, Entry},
    version::Version,
};

impl Watcher {
    pub(super) async fn send_entry(
        &mut self,
        entry: &Arc<Entry>,
        examined: &mut usize,
        sink: &Sink,
    ) -> Result<(), End> {
        let members = &self.filter.selection.members;
        let admitted = entry.labels.each_ref().map(|own| members.admits(&entry.cluster, own));
        let is_relabelling = entry.labels[0] != entry.labels[1];
        if admitted == [false; 2] || (is_relabelling && admitted == [true; 2]) {
            return Ok(());
        }
        self.check_unbroken(entry)?;
        let unsent = entry.changes.partition_point(|(at, _)| *at <= self.position);
        for first in (unsent - unsent % STRIDE..entry.changes.len()).step_by(STRIDE) {
            let run = first..entry.changes.len().min(first + STRIDE);
            let matched = match &mut self.matcher {
                Some(matcher) => {
                    Some(matcher.evaluate(entry, run.clone(), &self.watches.match_cache).await)
                }
                None => None,
            };
            let matched = matched.transpose().map_err(End::Failed)?.transpose();
            let matched = matched.map_err(|Redefined| self.changed(&entry.cluster))?;
            for index in unsent.max(first)..run.end {
                let (version, change) = &entry.changes[index];
                let shows = |side: usize| match change.sides()[side].filter(|_| admitted[side]) {
                    Some(object) => self.shows(object, matched.as_ref(), (index, *version, side)),
                    None => Ok(false),
                };
                self.write(*version, change, [shows(0)?, shows(1)?])?;
                self.position = *version;
                *examined += 1;
                if self.out.len() >= CHUNK || examined.is_multiple_of(STRIDE) {
                    sink.send(&mut self.out).await?;
                }
            }
        }
        Ok(())
    }

    fn check_unbroken(&self, entry: &Entry) -> Result<(), End> {
        if entry.breaks.iter().any(|namespace| self.filter.selection.overlaps(namespace.as_deref()))
        {
            return Err(self.changed(&entry.cluster));
        }
        Ok(())
    }

    /// Writes a change as this watch sees it: to enter its selector is to be added, and to leave
    /// that is to be deleted.
    fn write(&mut self, version: Version, change: &Change, shown: [bool; 2]) -> Result<(), End> {
        let (r#type, object, cause) = match (change, change.sides(), shown) {
            (Change::Deleted { last, cause, .. }, _, [true, _]) => ("DELETED", last, Some(*cause)),
            (_, [_, Some(new)], [true, true]) => ("MODIFIED", new, None),
            (_, [_, Some(new)], [false, true]) => ("ADDED", new, None),
            (_, [Some(old), _], [true, false]) => ("DELETED", old, Some(DeleteCause::Unmatched)),
            _ => return Ok(()),
        };
        if let Senders::One(member) = &mut self.holder
            && member.get_or_insert_with(|| object.cluster().to_owned()) != object.cluster()
        {
            return Err(self.changed(object.cluster()));
        }
        let own_version = object.resource_version().parse().unwrap_or(0);
        self.tag(&Tag::Change { member: object.cluster().into(), version, own_version });
        let item = Item { object, version, cause };
        render::event(r#type, &mut self.out, |out| {
            self.encoder.change(item, &self.watches.encoded, out)
        });
        if !self.is_tagged {
            self.counters.events_sent.increment();
        }
        Ok(())
    }

    fn shows(
        &self,
        object: &Object,
        matched: Option<&Matched>,
        side: (usize, Version, usize),
    ) -> Result<bool, End> {
        if !is_same_form(object.resource(), &self.resource) {
            // A strict list refuses a member that defines the resource otherwise, so this must too.
            return match self.filter.selection.view.is_strict() {
                true => Err(self.changed(object.cluster())),
                false => Ok(false),
            };
        }
        if !self.filter.matches_header(object) {
            return Ok(false);
        }
        if self.filter.dropped_by(object.projection()).is_some() {
            // Where caches overlap, a fuller copy may be about to take its place.
            let caches = self.backend.caches(object.cluster());
            return match caches
                .iter()
                .any(|cache| can_answer_alone(cache, &self.resource, &self.filter))
            {
                true => Ok(false),
                false => Err(self.changed(object.cluster())),
            };
        }
        let matches =
            self.matcher.as_ref().zip(matched).map_or(Ok(true), |(matcher, matched)| {
                matcher
                    .matches(matched, side, object, &self.watches.match_cache)
                    .map_err(End::Failed)
            })?;
        // A member that joins with a metadata-only cache must not pass off husks as whole objects.
        let is_refused = matches
            && object.projection().is_metadata_only()
            && self.filter.selection.view.is_strict()
            && self.encoder.shape().has_whole_objects();
        if is_refused { Err(self.changed(object.cluster())) } else { Ok(matches) }
    }

    fn changed(&self, cluster: &str) -> End {
        let resource = &self.key.resource;
        let message = format!("what is cached of {resource} in {cluster} has changed; list again");
        End::Failed(Failure::expired(message))
    }
}
