//! Snapshots, indexes, selectors and projections.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use fleetwatch::{
    CacheState, ClusterRegistry, Connection, FakeCluster, Federation, FieldSelector, Index,
    Informer, InformerManager, LabelSelector, Member, Object, Query, Reason, Watch,
    k8s_openapi::api::core::v1::Pod,
    kube::{Api, ResourceExt, api::ListParams},
};
use fleetwatch_tests::{Recorder, manager, member, quick, state_of, synced};
use serde::Deserialize;
use serde_json::{Value, json};
use testkit::{PAGED, STREAMING, eventually_eq, scripted};

use crate::fake::create_map;

fn names(informer: &Informer, query: &Query) -> Vec<String> {
    let name = |object: Object| format!("{}/{}", object.cluster(), object.name());
    let mut names: Vec<_> = informer.snapshot(query).into_iter().map(name).collect();
    names.sort();
    names
}

#[tokio::test]
async fn indexes_are_backfilled_kept_current_and_span_clusters() {
    let cluster = testkit::shared(PAGED).await;
    let (namespace, registry) = (cluster.namespace().await, ClusterRegistry::new(quick()));
    let owner = cluster.apply(namespace.pod("owner", json!({"app": "db"}))).await;
    let uid = owner["metadata"]["uid"].as_str().unwrap();
    let mut owned = namespace.pod("owned", json!({"app": "web"}));
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": uid}]);
    let owned = cluster.apply(owned).await;
    registry.insert(member("a", cluster.kubeconfig()));
    let pods =
        Federation::new(registry.clone()).informer(Watch::of::<Pod>().namespace(namespace.name()));
    synced(&pods).await;

    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let by_letter = Index::new(move |pod| {
        counted.fetch_add(1, Relaxed);
        pod.name().chars().chain(['w']).map(String::from).collect::<Vec<_>>()
    });
    pods.add_index(&by_letter);
    assert_eq!(calls.load(Relaxed), 2);
    registry.insert(member("b", cluster.kubeconfig()));
    eventually_eq("the new member to be indexed", 4, async || calls.load(Relaxed)).await;
    assert_eq!(names(&pods, &Query::all().index(&by_letter, "r")), ["a/owner", "b/owner"]);
    assert_eq!(
        names(&pods, &Query::all().index(&by_letter, "w").cluster("b")),
        ["b/owned", "b/owner"]
    );
    assert_eq!(calls.load(Relaxed), 4);

    let (by_app, in_a) = (Index::label("app"), Query::all().cluster("a"));
    assert_eq!(names(&pods, &in_a.clone().index(&Index::owner(), uid)), ["a/owned"]);
    assert_eq!(names(&pods, &in_a.clone().index(&by_app, "web")), ["a/owned"]);
    assert!(names(&pods, &in_a.clone().namespace("default")).is_empty());
    cluster.patch(&owned, json!({"metadata": {"labels": {"app": "db"}}})).await;
    let of_db = in_a.clone().index(&by_app, "db");
    eventually_eq("the new label", ["a/owned", "a/owner"], async || names(&pods, &of_db)).await;
    assert!(names(&pods, &in_a.index(&by_app, "web")).is_empty());
}

#[tokio::test(start_paused = true)]
async fn each_call_narrows_a_query() {
    let (registry, cluster) = (ClusterRegistry::default(), FakeCluster::new());
    for name in ["ax", "ay", "by"] {
        create_map(&cluster, name).await;
    }
    ["one", "two"].into_iter().for_each(|name| registry.insert(cluster.member(name)));
    let fleet = Federation::new(registry);
    let [maps, namespaces] = ["cm", "ns"].map(|name| fleet.informer(name.parse().unwrap()));
    tokio::join!(synced(&maps), synced(&namespaces));

    let letters = Index::new(|map| map.name().chars().map(String::from).collect::<Vec<_>>());
    let one = || Query::all().cluster("one");
    assert_eq!(names(&maps, &one().index(&letters, "a").index(&letters, "y")), ["one/ay"]);
    assert_eq!(names(&maps, &one().cluster("one").namespace("default")).len(), 3);
    assert!(names(&maps, &one().cluster("two")).is_empty());
    assert!(names(&maps, &one().namespace("shop").namespace("default")).is_empty());
    assert!(names(&maps, &one().namespace("")).is_empty());
    assert_eq!(names(&namespaces, &one().namespace("")), ["one/default", "one/kube-system"]);
}

#[tokio::test(start_paused = true)]
async fn a_relist_leaves_no_stale_index_entry_and_a_panic_loses_one_object() {
    let pod = |name: &str, version: &str, app: &str| {
        json!({"metadata": {
            "namespace": "shop", "name": name, "uid": name, "resourceVersion": version, "labels": {"app": app},
        }})
    };
    let (client, mut server) = scripted::Server::start();
    let member = Member::new("one", Connection::from_client(client));
    let pods =
        InformerManager::new(member, quick().streaming_lists(false)).informer(Watch::of::<Pod>());
    let by_app = Index::new(|pod| {
        assert_ne!(pod.name(), "bomb");
        pod.label("app").map(str::to_owned)
    });
    pods.add_index(&by_app);
    let (web, heard) = (Query::all().index(&by_app, "web"), Recorder::of(pods.events()));
    let first = ["gone", "moved", "same", "bomb"].map(|name| pod(name, "1", "web"));
    server.next().await.list("1", first);
    synced(&pods).await;
    assert_eq!(names(&pods, &web), ["one/gone", "one/moved", "one/same"]);

    server.next().await.fail(410, "Expired");
    server
        .next()
        .await
        .list("5", [pod("moved", "4", "db"), pod("same", "1", "web"), pod("new", "5", "web")]);
    heard.heard("Missing one/gone").await;
    assert_eq!(names(&pods, &web), ["one/new", "one/same"]);
    assert_eq!(names(&pods, &Query::all().index(&by_app, "db")), ["one/moved"]);
}

/// Selectors in the whole grammar, and some just outside it.
fn label_selector(random: &mut fastrand::Rng) -> String {
    let count = random.usize(1..4);
    let requirement = |_| {
        let mut pick = |options: &[&'static str]| options[random.usize(..options.len())];
        let (key, space) = (pick(&["a", "b", "example.com/c", "in"]), pick(&["", "", " "]));
        let [x, y] = [(); 2].map(|()| pick(&["", "1", "5", "x", "in", "07"]));
        match pick(&["", "!", "=", "==", "!=", ">", "<", "in", "notin", "odd"]) {
            "" => key.to_owned(),
            "!" => format!("!{space}{key}"),
            set @ ("in" | "notin") => format!("{key} {set}{space}({x},{space}{y})"),
            "odd" => format!(
                "{key}{}",
                pick(&["=a=b", " in ()", " in (x", "=-", "/=x", " x", ">=1", "=,"])
            ),
            operator => format!("{key}{space}{operator}{space}{x}"),
        }
    };
    (0..count).map(requirement).collect::<Vec<_>>().join(",")
}

fn field_selector(random: &mut fastrand::Rng) -> String {
    let mut pick = |options: &[&'static str]| options[random.usize(..options.len())];
    let terms = [(); 2].map(|()| {
        let value = pick(&["", "p1", "p2", r"a\,b", r"a\=b", r"a\\b", r"a\b", "a=b", " p1"]);
        format!(
            "{}{}{value}",
            pick(&["metadata.name", "spec.schedulerName"]),
            pick(&["=", "==", "!=", "!="])
        )
    });
    terms.join(pick(&[",", ",", ",,"]))
}

#[tokio::test]
async fn generated_selectors_select_what_a_real_server_selects() {
    let cluster = testkit::shared(PAGED).await;
    let (namespace, mut random) = (cluster.namespace().await, fastrand::Rng::with_seed(1));
    for number in 0..12 {
        let keys = ["a", "b", "example.com/c", "in"].into_iter();
        let labels = keys.filter_map(|key| {
            let value = *["", "1", "5", "x", "in", "07"].get(random.usize(..8))?;
            Some((key.to_owned(), json!(value)))
        });
        let mut pod = namespace.pod(&format!("p{number}"), Value::Object(labels.collect()));
        pod["spec"]["schedulerName"] = json!(["a,b", "a=b", r"a\b", "p1"][number % 4]);
        cluster.apply(pod).await;
    }
    let pods =
        manager(cluster.kubeconfig()).informer(Watch::of::<Pod>().namespace(namespace.name()));
    synced(&pods).await;
    let api = Api::<Pod>::namespaced(cluster.client(), namespace.name());
    let served = async |params: ListParams| {
        let list = api.list_metadata(&params).await.ok()?;
        Some(list.iter().map(|pod| format!("one/{}", pod.name_any())).collect::<Vec<_>>())
    };
    let mut outcomes = [0; 3];
    for _ in 0..250 {
        let text = label_selector(&mut random);
        let (expected, parsed) =
            (served(ListParams::default().labels(&text)).await, text.parse::<LabelSelector>().ok());
        assert_eq!(
            parsed.clone().map(|own| names(&pods, &Query::all().label_selector(own))),
            expected,
            "{text}"
        );
        outcomes[expected.as_ref().map_or(0, |names| 1 + usize::from(!names.is_empty()))] += 1;
        if let Some(own) = parsed {
            assert_eq!(
                served(ListParams::default().labels(&own.to_string())).await,
                expected,
                "{text} as {own}"
            );
        }
    }
    assert!(outcomes.iter().all(|count| *count > 20), "refused, empty, matching: {outcomes:?}");
    for _ in 0..120 {
        let text = field_selector(&mut random);
        let (expected, parsed) =
            (served(ListParams::default().fields(&text)).await, text.parse::<FieldSelector>().ok());
        let select = |own: &FieldSelector| {
            let read = |pod: &Object, field: &str| {
                pod.field::<String>(&format!("/{}", field.replace('.', "/")))
            };
            let all = pods.snapshot(&Query::all()).into_iter();
            let matching =
                all.filter(|pod| own.matches(|field| read(pod, field).unwrap().unwrap()));
            let mut names: Vec<_> = matching.map(|pod| format!("one/{}", pod.name())).collect();
            names.sort();
            names
        };
        assert_eq!(parsed.as_ref().map(select), expected, "{text}");
        if let Some(own) = parsed {
            assert_eq!(
                served(ListParams::default().fields(&own.to_string())).await,
                expected,
                "{text} as {own}"
            );
        }
    }
}

#[tokio::test]
async fn an_object_is_what_the_server_sent_less_the_projection() {
    #[derive(Deserialize)]
    struct Partial {
        kind: String,
    }
    for index in [PAGED, STREAMING] {
        let cluster = testkit::shared(index).await;
        let namespace = cluster.namespace().await;
        let mut sent = cluster.apply(namespace.pod("p", json!({"app": "web"}))).await;
        let (manager, watch) =
            (manager(cluster.kubeconfig()), Watch::of::<Pod>().namespace(namespace.name()));
        let cached = async |watch: Watch| {
            let pods = manager.informer(watch);
            synced(&pods).await;
            pods.find("one", Some(namespace.name()), "p").found().unwrap()
        };
        assert_eq!(
            cached(watch.clone().keep_managed_fields()).await.decode::<Value>().unwrap(),
            sent
        );

        sent["metadata"].as_object_mut().unwrap().remove("managedFields").unwrap();
        let whole = cached(watch.clone()).await;
        assert_eq!(whole.decode::<Pod>().unwrap(), serde_json::from_value(sent.clone()).unwrap());
        assert_eq!(whole.decode::<Partial>().unwrap().kind, "Pod");
        assert!(!whole.is_projected());

        sent.as_object_mut().unwrap().remove("spec").unwrap();
        let cut = cached(watch.clone().drop_field("/spec").unwrap()).await;
        assert_eq!((cut.decode::<Value>().unwrap(), cut.is_projected()), (sent.clone(), true));

        sent.as_object_mut().unwrap().remove("status").unwrap();
        assert_eq!(cached(watch.metadata_only()).await.decode::<Value>().unwrap(), sent);
    }
}

#[tokio::test]
async fn a_metadata_only_watch_does_not_fetch_bodies() {
    const SIZE: usize = 500_000;
    for index in [PAGED, STREAMING] {
        let cluster = testkit::shared(index).await;
        let (namespace, (relay, kubeconfig)) = (cluster.namespace().await, cluster.relay());
        cluster.apply(namespace.config_map("large", &"x".repeat(SIZE))).await;
        let watch = "cm".parse::<Watch>().unwrap().namespace(namespace.name()).metadata_only();
        let heard = Recorder::of(manager(&kubeconfig).informer(watch).events());
        heard.heard("Added one/large").await;
        cluster.apply(namespace.config_map("large", &"y".repeat(SIZE))).await;
        heard.heard("Updated one/large").await;
        assert!(relay.bytes_to_client() < SIZE as u64, "{}", relay.bytes_to_client());
    }
}

#[tokio::test]
async fn a_scope_that_no_server_would_take_shows_in_the_state() {
    let manager = manager(testkit::shared(PAGED).await.kubeconfig());
    for (watch, reason) in [
        (Watch::of::<Pod>().namespace(".."), Reason::InvalidInput),
        (Watch::of::<Pod>().namespace(""), Reason::InvalidInput),
        (Watch::of::<Pod>().fields("spec.colour=red").unwrap(), Reason::Rejected),
    ] {
        let pods = manager.informer(watch);
        eventually_eq("the refusal", [(CacheState::Unavailable, Some(reason))], async || {
            state_of(&pods, "one")
        })
        .await;
    }
}
