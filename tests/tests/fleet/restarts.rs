//! Caches that are saved, and restored by the next registry.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use fleetwatch::{
    Action, CacheState, CacheStatus, ClusterRegistry, Connection, Error, Federation, Informer,
    Lookup, Member, Options, Query, Reason, Reconciler, StateDir, Wait, Watch,
};
use fleetwatch_tests::{Recorder, member, quick, synced};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use serde_json::json;
use testkit::{
    ControlPlane, Kubeconfig, PAGED, STREAMING, Scratch, eventually, eventually_eq, within,
};

/// One life of a program that watches the member `one`.
struct Life {
    registry: ClusterRegistry,
    informer: Informer,
    heard: Recorder,
}

impl Life {
    fn start(folder: &Scratch, member: Member, watch: &Watch) -> Self {
        let registry =
            ClusterRegistry::new(quick().state_dir(StateDir::open(folder.path()).unwrap()));
        let informer = Federation::new(registry.clone()).informer(watch.clone());
        let heard = Recorder::of(informer.events());
        registry.insert(member);
        Self { registry, informer, heard }
    }

    /// Syncs, stops, and returns what it held.
    async fn save(
        folder: &Scratch,
        kubeconfig: &Kubeconfig,
        watch: &Watch,
    ) -> BTreeMap<String, String> {
        let life = Self::start(folder, member("one", kubeconfig), watch);
        synced(&life.informer).await;
        let contents = life.contents();
        life.registry.stop().await;
        contents
    }

    /// Starts with the member down, and waits until that has shown.
    async fn offline(folder: &Scratch, watch: &Watch) -> Self {
        let down = Connection::unusable(Error::new(Reason::Unreachable, "it is down"));
        let life = Self::start(folder, Member::new("one", down), watch);
        assert!(!within("a failure", life.informer.wait_synced(Wait::settled())).await.is_synced());
        life
    }

    fn status(&self) -> CacheStatus {
        self.informer.report().caches()[0].clone()
    }

    fn contents(&self) -> BTreeMap<String, String> {
        let objects = self.informer.snapshot(&Query::all()).into_iter();
        let describe = |own: &fleetwatch::Object| {
            format!("{:?} {}", Vec::from_iter(own.labels()), String::from_utf8(own.json()).unwrap())
        };
        objects.map(|own| (own.name().to_owned(), describe(&own))).collect()
    }
}

fn files(folder: &Scratch, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|file| file.extension().is_some_and(|own| own == extension)).collect()
}

/// Without the one that a cluster's controllers put into every namespace.
fn maps(namespace: &str) -> Watch {
    Watch::of::<ConfigMap>().namespace(namespace).fields("metadata.name!=kube-root-ca.crt").unwrap()
}

#[tokio::test]
async fn a_restored_cache_is_stale_until_it_has_caught_up_and_reconcilers_wait() {
    let (cluster, folder) = (testkit::shared(PAGED).await, Scratch::new().unwrap());
    let namespace = cluster.namespace().await;
    let (watch, (relay, kubeconfig)) = (maps(namespace.name()), cluster.relay());
    for name in ["kept", "changed", "deleted"] {
        cluster.apply(namespace.config_map(name, "old")).await;
    }
    let saved = Life::save(&folder, &kubeconfig, &watch).await;
    let stopped = SystemTime::now();
    cluster.apply(namespace.config_map("changed", "new")).await;
    cluster.delete(&namespace.config_map("deleted", "")).await;
    cluster.apply(namespace.config_map("added", "new")).await;

    relay.refuse();
    let life = Life::start(&folder, member("one", &kubeconfig), &watch);
    let reconciler =
        Reconciler::builder(&life.informer).start(async |_| Ok::<_, Infallible>(Action::done()));
    let report = within("the outage", life.informer.wait_synced(Wait::settled())).await;
    let status = &report.caches()[0];
    assert!(status.state() == CacheState::Stale && status.is_restored(), "{status}");
    assert!(status.since() <= stopped);
    assert_eq!(life.contents(), saved);
    assert!(matches!(
        life.informer.find("one", Some(namespace.name()), "added"),
        Lookup::Unknown(_)
    ));
    eventually_eq("the held keys", 3, async || reconciler.stats().waiting).await;
    assert_eq!(reconciler.stats().runs, 0);

    eventually_eq("the restored objects", 3, async || life.heard.changes().len()).await;
    life.heard.clear();
    relay.pass();
    synced(&life.informer).await;
    life.heard.heard("one Synced").await;
    assert_eq!(
        life.heard.changes(),
        ["Updated one/changed", "Deleted one/deleted", "Added one/added"]
    );
    assert_eq!((life.status().relists(), life.status().is_restored()), (0, false));
    eventually_eq("a run for each key", true, async || reconciler.stats().runs >= 4).await;
}

#[tokio::test]
async fn a_forgotten_version_a_restored_etcd_and_another_cluster_each_end_in_the_truth() {
    let (mut plane, folder) =
        (ControlPlane::builder().without_watch_cache().start().await, Scratch::new().unwrap());
    let watch = maps("default");
    let map = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": name}});
    let restart = async |plane: &ControlPlane| {
        let life = Life::start(&folder, member("one", plane.kubeconfig()), &watch);
        // As at a cold start, none of these is a failure.
        let report = within("the sync", life.informer.wait_synced(Wait::settled())).await;
        assert!(report.is_synced(), "{report}");
        life.heard.heard("one Synced").await;
        let (names, mut changes) =
            (Vec::from_iter(life.contents().into_keys()), life.heard.changes());
        life.registry.stop().await;
        changes.sort();
        (names.join(" "), changes.join(", "))
    };
    plane.apply(map("a")).await;
    Life::save(&folder, plane.kubeconfig(), &watch).await;

    let backup = plane.snapshot().await;
    plane.apply(map("b")).await;
    plane.etcd().compact().await;
    assert_eq!(restart(&plane).await, ("a b".into(), "Added one/a, Added one/b".into()));

    plane.restore(&backup).await;
    for _ in 0..20 {
        plane.apply(map("c")).await;
        plane.delete(&map("c")).await;
    }
    assert_eq!(restart(&plane).await.0, "a");

    plane.replace_cluster().await;
    plane.apply(map("d")).await;
    let (names, changes) = restart(&plane).await;
    assert!(names == "d" && !changes.contains("Missing"), "{names}: {changes}");
}

#[tokio::test]
async fn a_damaged_or_newer_file_restores_nothing_and_is_written_again() {
    let (cluster, folder) = (testkit::shared(STREAMING).await, Scratch::new().unwrap());
    let namespace = cluster.namespace().await;
    cluster.apply(namespace.config_map("a", "text")).await;
    let watch = maps(namespace.name());
    let faults: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes.push(0),
        |bytes| *bytes.iter_mut().nth_back(20).unwrap() ^= 1,
        |bytes| bytes[12] = 2,
    ];
    for (extension, fault) in
        ["cache", "member"].into_iter().flat_map(|own| faults.map(|fault| (own, fault)))
    {
        Life::save(&folder, cluster.kubeconfig(), &watch).await;
        let [file] = &files(&folder, extension)[..] else { panic!("not one {extension}") };
        let mut bytes = fs::read(file).unwrap();
        fault(&mut bytes);
        fs::write(file, bytes).unwrap();
        let life = Life::offline(&folder, &watch).await;
        assert_eq!((life.status().state(), life.contents().len()), (CacheState::Unavailable, 0));
        life.registry.stop().await;
    }
    let saved = Life::save(&folder, cluster.kubeconfig(), &watch).await;
    assert_eq!(Life::offline(&folder, &watch).await.contents(), saved);
}

#[tokio::test]
async fn what_is_unchanged_is_not_written_and_what_is_gone_is_removed() {
    let (cluster, folder) = (testkit::shared(STREAMING).await, Scratch::new().unwrap());
    let namespace = cluster.namespace().await;
    cluster.apply(namespace.config_map("a", "text")).await;
    let watch = maps(namespace.name());
    let inodes =
        || ["cache", "member"].map(|own| fs::metadata(&files(&folder, own)[0]).unwrap().ino());
    Life::save(&folder, cluster.kubeconfig(), &watch).await;
    let (before, old) = (inodes(), files(&folder, "cache"));
    Life::save(&folder, cluster.kubeconfig(), &watch).await;
    assert_eq!(inodes(), before);

    for other in [watch.clone().metadata_only(), watch.clone().labels("a!=b").unwrap()] {
        let life = Life::offline(&folder, &other).await;
        assert_eq!(life.status().state(), CacheState::Unavailable);
        life.registry.stop().await;
    }
    let foreign = folder.write("notes.cache.txt", "").unwrap();
    let life = Life::start(&folder, member("one", cluster.kubeconfig()), &watch.metadata_only());
    let caches = async || files(&folder, "cache");
    eventually("the new file alone", caches, |now| now.len() == 1 && *now != old).await;
    life.registry.remove("one");
    eventually_eq("no file", 0, async || {
        files(&folder, "cache").len() + files(&folder, "member").len()
    })
    .await;
    assert!(foreign.exists());
}

#[tokio::test]
async fn the_folder_is_private_has_no_secret_and_serves_one_registry() {
    let (cluster, folder) = (testkit::shared(STREAMING).await, Scratch::new().unwrap());
    let namespace = cluster.namespace().await;
    let metadata = json!({"namespace": namespace.name(), "name": "key"});
    cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let secrets = Watch::of::<Secret>().namespace(namespace.name());
    assert_eq!(Life::save(&folder, cluster.kubeconfig(), &secrets).await.len(), 1);
    assert_eq!(files(&folder, "cache"), [] as [PathBuf; 0]);
    let member =
        String::from_utf8_lossy(&fs::read(&files(&folder, "member")[0]).unwrap()).into_owned();
    assert!(cluster.kubeconfig().token().is_none_or(|token| !member.contains(token)));
    assert_eq!(fs::metadata(folder.path()).unwrap().mode() & 0o777, 0o700);

    let _first = StateDir::open(folder.path()).unwrap();
    assert_eq!(StateDir::open(folder.path()).unwrap_err().reason(), Reason::Conflict);
    let unusable = StateDir::open(folder.path().join("lock/below-a-file")).unwrap();
    ClusterRegistry::new(Options::default().state_dir(unusable)).stop().await;
}

/// The sample has templates with a dictionary, patches, and labels of both kinds.
#[tokio::test]
async fn the_files_of_the_first_format_are_restored_whole() {
    let (sample, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("stored/state-1"), Scratch::new().unwrap());
    for entry in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let contents = Life::offline(&folder, &Watch::of::<Pod>()).await.contents();
    // This is the digest of the cache that was saved.
    let digest =
        xxhash_rust::xxh3::xxh3_64(String::from_iter(contents.values().cloned()).as_bytes());
    assert_eq!((contents.len(), digest), (30, 13_084_242_574_181_479_406));
}
