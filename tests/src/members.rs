//! From a test cluster to a member that is being watched.

use std::time::Duration;

use fleetwatch::{
    CacheState, Connection, Informer, InformerManager, Member, Options, Reason, Trust, Wait,
};
use testkit::{Kubeconfig, PATIENCE};

/// Short pauses between attempts. Timeouts stay long, since the machine may be busy.
pub fn quick() -> Options {
    Options::default()
        .retry_interval(Duration::from_millis(200))
        .check_interval(Duration::from_millis(500))
        .discovery_interval(Duration::from_secs(1))
        .connect_timeout(Duration::from_secs(30))
        .ping_timeout(Duration::from_secs(30))
}

/// The connection of a kubeconfig's current context.
pub fn connection(kubeconfig: &Kubeconfig) -> Connection {
    Connection::from_kubeconfig(kubeconfig.text().as_bytes(), None, &Trust::local())
        .expect("a usable kubeconfig")
}

/// A member reached through a kubeconfig.
pub fn member(name: &str, kubeconfig: &Kubeconfig) -> Member {
    Member::new(name, connection(kubeconfig))
}

/// A manager of the member `one`, with [`quick`] options.
pub fn manager(kubeconfig: &Kubeconfig) -> InformerManager {
    InformerManager::new(member("one", kubeconfig), quick())
}

/// Waits until every cache is synced, and panics with the report if that does not happen.
pub async fn synced(informer: &Informer) {
    let report = informer.wait_synced(Wait::synced().timeout(PATIENCE)).await;
    assert!(report.is_synced(), "{report}");
}

/// The state of each of a member's caches, with the reason for it.
pub fn state_of(informer: &Informer, cluster: &str) -> Vec<(CacheState, Option<Reason>)> {
    let report = informer.report();
    let caches = report.caches().iter().filter(|cache| cache.cluster() == cluster);
    caches.map(|cache| (cache.state(), cache.error().map(|error| error.reason()))).collect()
}
