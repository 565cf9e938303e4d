//! The writes of claims, and of other replicas' Leases. Each logs its own failure.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::{Settings, plan::Write, records};
use crate::{Error, Object};

/// Returns whether the claim was still as `stored`, and is known to have been written.
pub(super) async fn write_claim(
    settings: &Settings,
    identity: &str,
    member: &str,
    stored: Option<Object>,
    write: &Write,
) -> bool {
    let Settings { client, group, .. } = settings;
    let request = async {
        let mut claim =
            stored.map_or_else(|| Ok(records::new_claim(group, member)), |own| own.decode())?;
        match write {
            Write::Take => records::assign(&mut claim, identity),
            Write::HandOver(successor) => records::assign(&mut claim, successor),
            Write::Ask => drop(
                claim.annotations_mut().insert(records::SUCCESSOR.to_owned(), identity.to_owned()),
            ),
            Write::Delete => return client.delete(&claim).await,
        }
        Ok(client.write(&claim).await?.is_some())
    };
    send(settings, &records::claim_name(group, member), request).await
}

/// Revokes a replica's Lease, or deletes it if it has no holder any more.
pub(super) async fn retire(settings: &Settings, stored: Object) {
    let request = async {
        let mut lease: Lease = stored.decode()?;
        match lease.spec.get_or_insert_default().holder_identity.take() {
            Some(identity) => {
                let is_revoked = settings.client.write(&lease).await?.is_some();
                if is_revoked {
                    tracing::warn!(identity, "revoked the Lease of a silent replica");
                }
                Ok(is_revoked)
            }
            None => settings.client.delete(&lease).await,
        }
    };
    send(settings, stored.name(), request).await;
}

async fn send(
    settings: &Settings,
    lease: &str,
    request: impl Future<Output = Result<bool, Error>>,
) -> bool {
    let outcome = settings.timing.in_time(request).await;
    outcome.map_err(|error| settings.client.log_failure(lease, error)) == Ok(true)
}
