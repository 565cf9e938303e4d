//! Clusters that all the tests of one binary share.

use std::{env, path::PathBuf};

use tokio::{sync::OnceCell, task::spawn_blocking};

use crate::{Cluster, ControlPlane, tools::Binaries};

/// The shared cluster meant to play the hub.
pub const HUB: usize = 0;
/// The shared member that refuses streaming lists, so that clients must page.
pub const PAGED: usize = 1;
/// The shared member without a watch cache, where streaming lists work.
pub const STREAMING: usize = 2;

const NAMES: [&str; 3] = ["hub", "member-1", "member-2"];
const KUBECONFIGS: &str = "FLEETWATCH_TEST_KUBECONFIGS";

/// The test harness offers no other place for what outlives one test. These are never dropped:
/// their watchdogs clean up when the process ends.
static PLANES: [OnceCell<ControlPlane>; 3] = [const { OnceCell::const_new() }; 3];
static REFERENCE: OnceCell<ControlPlane> = OnceCell::const_new();

/// A handle, for the current runtime, on shared cluster [`HUB`], [`PAGED`] or [`STREAMING`] (0 to 2).
///
/// The cluster starts on first use, unless `FLEETWATCH_TEST_KUBECONFIGS` lists clusters to use instead.
/// Other tests are using it too: keep to your own [`Namespace`](crate::Namespace) or [`Crd`](crate::Crd).
pub async fn shared(index: usize) -> Cluster {
    let Some(list) = env::var_os(KUBECONFIGS).filter(|list| !list.is_empty()) else {
        return local(index).await;
    };
    let paths: Vec<PathBuf> = env::split_paths(&list).collect();
    let path = paths
        .get(index)
        .unwrap_or_else(|| panic!("{KUBECONFIGS} must list {} kubeconfigs", NAMES.len()));
    Cluster::existing(NAMES[index], path).await
}

/// As [`shared`], but always a control plane started here: for tests that count [`Cluster::requests`],
/// rely on which list path is taken, or rely on there being no controllers.
pub async fn local(index: usize) -> Cluster {
    let cell = PLANES
        .get(index)
        .unwrap_or_else(|| panic!("there are only {} shared clusters", NAMES.len()));
    let builder = ControlPlane::builder().name(NAMES[index]);
    let builder = match index {
        PAGED => builder.flag("--feature-gates=WatchList=false"),
        STREAMING => builder.without_watch_cache().flag("--feature-gates=WatchList=true"),
        _ => builder,
    };
    handle(cell.get_or_init(|| builder.start()).await)
}

/// A shared control plane that is no older than the default version, whichever version the others
/// have: for tests that compare tables, fields or generated objects with a server's.
pub async fn reference() -> Cluster {
    let start = || async {
        let found = spawn_blocking(Binaries::reference).await.expect("look for Kubernetes");
        let binaries = found.unwrap_or_else(|error| panic!("{error:#}"));
        ControlPlane::builder().name("reference").binaries(binaries).start().await
    };
    handle(REFERENCE.get_or_init(start).await)
}

fn handle(plane: &ControlPlane) -> Cluster {
    plane.with_kubeconfig(plane.kubeconfig().clone())
}
