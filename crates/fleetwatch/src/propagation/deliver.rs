//! The run of one pair of hub object and member.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    Propagate,
    gather::Propagation,
    progress::{Report, Verb},
    status::{APPLIED, Entry, REMOVING},
};
use crate::{Action, Decoded, Error, InformerManager, Key, Reason};

const REMOVAL_RECHECK: Duration = Duration::from_secs(1);

impl<P: Propagate> Propagation<P> {
    /// Carries out the pair's task, if it has one. Calls `on_change` if the hub object's status has
    /// to change.
    pub(super) async fn deliver(
        &self,
        object: &Key,
        member: &str,
        limit: Duration,
        on_change: impl FnOnce(),
    ) -> Result<Action, Error> {
        let work = self
            .progress
            .lock()
            .get(object)
            .and_then(|own| Some((own.task(member)?, Arc::clone(&own.object))));
        let Some(((task, decoded), manager)) = work.zip(self.members.get(member)) else {
            return Ok(Action::done());
        };
        let generation = decoded.object().field("/metadata/generation").ok().flatten();
        let late =
            |_| Err(Error::new(Reason::TimedOut, format!("it did not end within {limit:?}")));
        let outcome = timeout(limit, self.call(task.verb, &decoded, &manager, generation))
            .await
            .unwrap_or_else(late);
        let report = match &outcome {
            // Another replica now owns the member, and will report on it.
            Err(error) if error.reason() == Reason::NotOwned => return Err(error.clone()),
            Err(error) => Report::Entry(Entry::failed(member, error, generation)),
            Ok(report) => report.clone(),
        };
        if self.progress.lock().get_mut(object).is_some_and(|own| own.report(member, task, report))
        {
            on_change();
        }
        Ok(match (task.verb, outcome?) {
            (Verb::Remove, Report::Entry(_)) => Action::requeue(REMOVAL_RECHECK),
            _ => Action::done(),
        })
    }

    async fn call(
        &self,
        verb: Verb,
        object: &Decoded<P::Object>,
        member: &InformerManager,
        generation: Option<i64>,
    ) -> Result<Report, Error> {
        // A member that is down is reported as failing. The user's code would otherwise read a
        // stale cache, and report that as the member's status.
        if let Some(error) = member.health().error() {
            return Err(error.clone());
        }
        let entry = |reason| Entry::new(member.name(), reason, generation);
        match verb {
            Verb::Apply => {
                let status = serde_json::to_value(self.user.apply(object, member).await?);
                let status = status.map_err(|error| {
                    Error::invalid_input(format!("the status is not JSON: {error}"))
                })?;
                Ok(Report::Entry(Entry {
                    status: Some(status).filter(|own| !own.is_null()),
                    ..entry(APPLIED)
                }))
            }
            Verb::Remove if self.user.remove(object, member).await? => Ok(Report::Removed),
            Verb::Remove => Ok(Report::Entry(entry(REMOVING))),
        }
    }
}
