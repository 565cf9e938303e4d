//! Whether the hub has the custom resources.

use std::time::Duration;

use anyhow::anyhow;
use fleetwatch::{InformerManager, Reason, ResourceName};
use fleetwatch_hub::{MemberCluster, WatchTarget};
use tokio::time::sleep;

const RETRY: Duration = Duration::from_secs(1);

/// Definitions that have only just been applied take a moment to show in discovery.
const LOOKS: u32 = 4;

/// Completes if the hub, when it first answers, lacks a definition that is needed.
pub(super) async fn lacking(hub: &InformerManager, needs_members: bool) -> anyhow::Error {
    let members = needs_members.then(ResourceName::of::<MemberCluster>);
    let needed: Vec<_> = members.into_iter().chain([ResourceName::of::<WatchTarget>()]).collect();
    let mut looks = 0;
    loop {
        if let Ok(discovery) = hub.discover().await {
            match needed.iter().find_map(|name| Some((name, discovery.resolve(name).err()?))) {
                None => return std::future::pending().await,
                Some((name, error)) if error.reason() == Reason::NotServed => {
                    looks += 1;
                    if looks == LOOKS {
                        return anyhow!(
                            "the hub does not serve {name}; install the CRDs there with: \
                             cluster-manager crds | kubectl apply -f -"
                        );
                    }
                }
                Some(_) => {}
            }
        }
        sleep(RETRY).await;
    }
}
