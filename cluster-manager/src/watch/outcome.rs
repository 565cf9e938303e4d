//! What a sync came to, in words and as an exit status.

use anyhow::{Result, bail};
use fleetwatch::{Reason, SyncReport};

use crate::{
    exit::{Exit, Partial},
    fleet::Fleet,
};

const LISTED_CAUSES: usize = 20;

/// Logs that the first sync is over.
pub(super) fn announce(report: &SyncReport) {
    let (all, failed) = (report.caches().len(), report.unsynced().count());
    let objects: usize = report.caches().iter().map(|cache| cache.objects()).sum();
    if all == 0 {
        tracing::info!("waiting for members");
    } else if failed == 0 {
        tracing::info!(caches = all, objects, "synced");
    } else {
        tracing::warn!(objects, "{} of {all} caches synced; the rest keep trying", all - failed);
    }
}

/// Success only if nothing is missing: a kubeconfig that cannot be read may hide members.
pub(super) fn exit_status(fleet: &Fleet, report: &SyncReport) -> Result<Exit> {
    let problems = fleet.registry.problems();
    let unread = problems.iter().filter(|problem| problem.reason() != Reason::Conflict);
    let mut causes: Vec<_> = report.unsynced().map(ToString::to_string).collect();
    let (all, synced) = (report.caches().len(), report.caches().len() - causes.len());
    causes.extend(unread.map(ToString::to_string));
    // A member has no cache while nothing tells what its wildcards match.
    let members = fleet.registry.members();
    for member in
        members.iter().filter(|own| own.discovery().is_none() && own.report().caches().is_empty())
    {
        let cause = member.discovery_error().map_or("no answer yet".into(), |own| own.to_string());
        causes.push(format!("{}: {cause}", member.name()));
    }
    if causes.is_empty() && synced > 0 {
        return Ok(Exit::Success);
    }
    if let more @ 1.. = causes.len().saturating_sub(LISTED_CAUSES) {
        causes.truncate(LISTED_CAUSES);
        causes.push(format!("and {more} more"));
    }
    let causes: String = causes.iter().map(|cause| format!("\n  {cause}")).collect();
    match synced {
        0 => bail!("no cache synced{causes}"),
        _ if synced == all => bail!(Partial(format!("some members may be missing{causes}"))),
        _ => bail!(Partial(format!("only {synced} of {all} caches synced{causes}"))),
    }
}
