//! The wait for a hub to serve an inventory's resource.

use fleetwatch::{Error, InformerManager, Reason, ResourceName, Source};
use futures::StreamExt;

use super::findings::{Findings, is_refusal, unreadable};

/// Waits until the hub serves `resource`, and reports one problem meanwhile. An informer would
/// instead fail, and log, once for each namespace. Returns `false` if the hub's manager stops
/// first.
pub(super) async fn served(
    hub: &InformerManager,
    resource: &ResourceName,
    source: &Source,
) -> bool {
    // Discovery is read again, because the last one may be older than the CRD. Its result is read
    // from the manager below.
    let _ = hub.discover().await;
    let (mut changes, mut following, mut reported) = (hub.changes(), None, None);
    while changes.next().await.is_some() {
        // An outage does not change what is known to be missing.
        let failure = hub.discovery_error().filter(|_| reported != Some(Reason::NotServed));
        let resolved: Option<Result<_, Error>> = match failure {
            Some(error) => Some(Err(error)),
            None => hub.discovery().map(|discovery| discovery.resolve(resource)),
        };
        let error = match resolved {
            Some(Ok(_)) => return true,
            Some(Err(error)) => error,
            None => continue,
        };
        // While this is held, a new definition shows within seconds.
        following.get_or_insert_with(|| hub.discovery_changes());
        if reported.replace(error.reason()) != Some(error.reason()) {
            let mut findings = Findings::default();
            findings.add(unreadable(resource, &error), error.reason() != Reason::NotServed);
            findings.report_to(source);
            if is_refusal(&error) {
                source.mark_loaded();
            }
        }
    }
    false
}
