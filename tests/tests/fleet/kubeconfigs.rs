//! Kubeconfigs as a source of members.

mod bench;
mod certificates;
mod forms;
mod scalars;
mod trust;

use std::{env, fs};

use fleetwatch::{CacheState, ClusterRegistry, Federation, Kubeconfigs, Reason, Wait, Watch};
use fleetwatch_tests::quick;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use testkit::{
    Kubeconfig, PAGED, Rule, STREAMING, Scratch, eventually, eventually_eq, local, within,
};

use self::bench::kubectls_user;
use crate::{
    transport::{assert_says, username, whoami},
    witness::{Witness, config_maps, reaches},
};

fn fed(kubeconfigs: Kubeconfigs) -> ClusterRegistry {
    let registry = ClusterRegistry::new(quick());
    kubeconfigs.feed(&registry);
    registry
}

async fn has_members(registry: &ClusterRegistry, names: &[&str]) {
    let members = || async {
        registry.members().iter().map(|member| member.name().to_owned()).collect::<Vec<_>>()
    };
    eventually_eq("the members", names, members).await;
}

#[tokio::test]
async fn files_in_a_directory_do_not_mix_and_come_and_go() {
    let (eu, us, folder) = (local(PAGED).await, local(STREAMING).await, Scratch::new().unwrap());
    let (ann, bob) = (eu.user().await, us.user().await);
    let file = folder.write("eu.yaml", ann.kubeconfig().named("default").text()).unwrap();
    let registry = fed(Kubeconfigs::new().path(folder.path()));
    has_members(&registry, &["eu"]).await;

    folder.write("us.yaml", bob.kubeconfig().named("default").text()).unwrap();
    has_members(&registry, &["eu", "us"]).await;
    for (member, user) in [("eu", &ann), ("us", &bob)] {
        assert_eq!(username(&registry.get(member).unwrap().client()).await.unwrap(), user.name());
    }
    fs::remove_file(file).unwrap();
    has_members(&registry, &["us"]).await;
}

#[tokio::test]
async fn a_list_merges_as_kubectl_merges_it() {
    let (cluster, first, second) =
        (local(PAGED).await, Scratch::new().unwrap(), Scratch::new().unwrap());
    let user = cluster.user().await;
    // The user comes from the first file, and so must the folder that holds the token.
    first.write("token", user.token()).unwrap();
    let users = json!({"users": [{"name": "eu", "user": {"tokenFile": "token"}}]});
    let files = [
        first.path().join("missing"),
        first.write("empty", "").unwrap(),
        first.write("users", users.to_string()).unwrap(),
        second.write("config", cluster.kubeconfig().named("eu").text()).unwrap(),
    ];
    let registry = fed(Kubeconfigs::new().merged(&files));
    has_members(&registry, &["eu"]).await;
    let theirs = kubectls_user(env::join_paths(&files).unwrap().as_ref()).await.unwrap();
    assert_eq!(theirs.username.as_deref(), Some(user.name()));
    assert_eq!(whoami(&registry.get("eu").unwrap().client()).await, Ok(theirs));
    assert_eq!(registry.problems(), []);
}

#[tokio::test]
async fn a_broken_context_fails_alone_until_it_is_mended() {
    let (cluster, folder) = (local(PAGED).await, Scratch::new().unwrap());
    let (namespace, good) = (cluster.namespace().await, cluster.kubeconfig().named("eu"));
    let broken = good.named("us").with_cluster_field("certificate-authority-data", "?");
    let file = folder.write("config", Kubeconfig::merge([&good, &broken])).unwrap();
    let informer = config_maps(&fed(Kubeconfigs::new().path(&file)), &namespace);
    let report = within("the sync", informer.wait_synced(Wait::settled())).await;
    assert_eq!(report.unsynced().map(|cache| cache.cluster()).collect::<Vec<_>>(), ["us"]);
    assert_eq!(report.caches().len(), 2);
    let error = reaches(&informer, "us", CacheState::Unavailable).await.unwrap();
    let words =
        format!("context \"us\" of {}: cluster \"us\": certificate-authority-data", file.display());
    assert_says(&error, Reason::InvalidKubeconfig, &words);

    fs::write(&file, Kubeconfig::merge([&good, &good.named("us")])).unwrap();
    reaches(&informer, "us", CacheState::Synced).await;
}

#[tokio::test]
async fn a_half_written_file_is_reported_and_disturbs_no_informer() {
    let (cluster, folder) = (local(PAGED).await, Scratch::new().unwrap());
    let (namespace, whole) = (cluster.namespace().await, cluster.kubeconfig().text());
    let file = folder.write("config", &whole).unwrap();
    let registry = fed(Kubeconfigs::new().path(&file));
    let mut witness = Witness::new(&registry, &cluster, &namespace).await;
    let problems = || async { registry.problems() };
    for (text, words) in [
        ("", "half-written"),
        (&whole[..whole.find("users:").unwrap()], "is not defined"),
        ("{", "line 1"),
    ] {
        fs::write(&file, text).unwrap();
        eventually("the report", problems, |all| {
            all.iter().any(|one| one.message().contains(words))
        })
        .await;
        witness.hears_a_write().await;
    }
    fs::write(&file, whole).unwrap();
    eventually("the report to clear", problems, Vec::is_empty).await;
    assert_eq!(
        cluster.requests().namespace(&namespace).resource("configmaps").verb("watch").open(),
        1
    );
}

#[tokio::test]
async fn a_source_that_finds_nothing_has_still_loaded_and_says_why() {
    let folder = Scratch::new().unwrap();
    let registry = fed(Kubeconfigs::new().path(folder.path().join("missing")));
    let report =
        within("the load", config_maps(&registry, "default").wait_synced(Wait::settled())).await;
    assert!(report.caches().is_empty());
    assert_says(&registry.problems()[0], Reason::InvalidKubeconfig, "missing");
}

#[tokio::test]
async fn the_contexts_namespace_is_watched_where_the_cluster_is_forbidden() {
    let (cluster, folder) = (local(PAGED).await, Scratch::new().unwrap());
    let (namespace, user) = (cluster.namespace().await, cluster.user().await);
    let _grant = user.grant(Rule::read("", "configmaps").within(&namespace)).await;
    cluster.apply(namespace.config_map("settings", "")).await;
    let file = folder.write("config", user.kubeconfig().with_namespace(&namespace).text()).unwrap();
    let informer = Federation::new(fed(Kubeconfigs::new().named("eu", file)))
        .informer(Watch::of::<ConfigMap>());
    let report = within("the sync", informer.wait_synced(Wait::settled())).await;
    assert!(report.is_synced(), "{report}");
    assert!(report.caches()[0].notice().unwrap().contains(namespace.name()));
    assert!(informer.find("eu", Some(&namespace), "settings").found().is_some());
}
