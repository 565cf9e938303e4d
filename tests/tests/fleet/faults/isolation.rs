//! One sick member, or one sick resource, beside healthy ones.

use fleetwatch::{ClusterRegistry, Event, Federation, Informer, Options, Wait, Watch};
use fleetwatch_tests::{Recorder, synced};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use testkit::scripted::{Request, Server};
use tokio::time::{Instant, sleep};

use super::script::{
    IDENTITY, MINUTE, SECOND, SYNCED, Script, idle, pod, scripted_member, stream, unchecked,
};

fn fleet(options: Options) -> (ClusterRegistry, Informer) {
    let registry = ClusterRegistry::new(options);
    let pods = Federation::new(registry.clone()).informer(Watch::of::<Pod>());
    (registry, pods)
}

fn join(registry: &ClusterRegistry, name: &str) -> Server {
    let (member, server) = scripted_member(name);
    registry.insert(member);
    server
}

/// The requests that arrive well before any list counts as stalled.
async fn arrivals(servers: &mut [Server]) -> Vec<Vec<Request>> {
    sleep(SECOND / 4).await;
    let mut all = Vec::new();
    for server in servers {
        let mut own = Vec::new();
        while let Some(request) = server.next_within(SECOND / 1000).await {
            own.push(request);
        }
        all.push(own);
    }
    all
}

#[tokio::test(start_paused = true)]
async fn lists_are_capped_lower_for_a_member_than_for_the_fleet() {
    let registry = ClusterRegistry::new(Options::default().max_concurrent_lists(8));
    let watch = Watch::of::<Pod>().namespaces(["a", "b", "c"]);
    let pods = Federation::new(registry.clone()).informer(watch);
    let mut servers = vec![join(&registry, "first")];
    let first = arrivals(&mut servers).await.remove(0);
    assert_eq!(first.len(), 2);

    servers.extend((0..5).map(|number| join(&registry, &number.to_string())));
    let mut open: Vec<_> = arrivals(&mut servers).await.into_iter().flatten().collect();
    open.extend(first);
    assert_eq!(open.len(), 8);

    let mut watches = Vec::new();
    while !open.is_empty() {
        watches.extend(open.into_iter().map(|request| stream(request, 1, &[])));
        open = arrivals(&mut servers).await.into_iter().flatten().collect();
        assert!(open.len() <= 8);
    }
    assert_eq!(watches.len(), 18);
    synced(&pods).await;
}

#[tokio::test(start_paused = true)]
async fn a_list_that_hangs_or_trickles_gives_up_its_turn_and_may_still_finish() {
    for trickles in [false, true] {
        let (registry, pods) =
            fleet(Options::default().max_concurrent_lists(1).streaming_lists(false));
        let mut slow = join(&registry, "slow");
        let (list, began) = (slow.next().await.stream(), Instant::now());
        let mut healthy = join(&registry, "healthy");
        let request = loop {
            if trickles {
                list.send(" ");
            }
            if let Some(request) = healthy.next_within(SECOND / 10).await {
                break request;
            }
            assert!(began.elapsed() < 3 * SECOND);
        };
        assert!(began.elapsed() >= SECOND);
        request.list("1", []);
        list.send(r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#);
        list.end();
        synced(&pods).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_list_gives_up_its_turn_within_a_minute() {
    let (registry, _pods) =
        fleet(Options::default().max_concurrent_lists(1).streaming_lists(false));
    let mut endless = join(&registry, "endless");
    let (list, began) = (endless.next().await.stream(), Instant::now());
    let mut healthy = join(&registry, "healthy");
    while healthy.next_within(SECOND).await.is_none() {
        list.send(vec![b' '; 70_000]);
        assert!(began.elapsed() < MINUTE + 3 * SECOND);
    }
    assert!(began.elapsed() >= MINUTE, "a busy list keeps its turn until then");
}

/// karmada 5672 and 6963, and argo-cd 19816.
#[tokio::test(start_paused = true)]
async fn hanging_members_hold_up_no_one_and_appear_in_open_streams_once_they_answer() {
    let (registry, pods) = fleet(Options::default().max_concurrent_lists(1));
    let heard = Recorder::of(pods.events());
    let mut hanging = [IDENTITY, "/apis"].map(|path| {
        let server = join(&registry, path.rsplit('/').next().unwrap());
        let answer = server.intercept(path).unwrap();
        (server, path, answer)
    });
    idle().await;
    let (mut healthy, began) = (join(&registry, "healthy"), Instant::now());
    let watch = stream(healthy.next().await, 1, &[pod("a", 1)]);
    watch.event("MODIFIED", pod("a", 2));
    heard.heard("Updated healthy/a").await;
    assert!(began.elapsed() < SECOND);
    let report = pods.wait_synced(Wait::settled().timeout(MINUTE)).await;
    assert!(report.is_settled() && report.unsynced().count() == 2, "{report}");

    let (server, path, answer) = &mut hanging[0];
    server.always(path, answer.clone());
    let mut request = server.next().await;
    while request.path() == IDENTITY {
        request = server.next().await;
    }
    let _watch = stream(request, 1, &[pod("b", 1)]);
    heard.heard("Added kube-system/b").await;
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_hangs_or_fails_holds_up_no_other_of_its_member() {
    let (mut script, watch) = Script::synced(unchecked()).await;
    let _nodes = script.manager.informer(Watch::of::<Node>());
    for version in 11..21 {
        let request = script.server.next().await;
        assert_eq!(request.path(), "/api/v1/nodes");
        watch.event("MODIFIED", pod("a", version));
        assert_eq!(script.contents().await[0], format!("a@{version}"));
        request.fail(500, "InternalError");
    }
    assert_eq!((script.state(), script.status().errors()), (SYNCED, 0));
}

/// All of this runs on one thread, which the flooding member could keep to itself.
#[tokio::test(start_paused = true)]
async fn a_flood_of_events_does_not_keep_another_members_event_waiting() {
    const FLOOD: u64 = 5000;
    let (registry, pods) = fleet(Options::default());
    let (mut loud, mut quiet) = (join(&registry, "loud"), join(&registry, "quiet"));
    let (flood, watch) = (stream(loud.next().await, 1, &[]), stream(quiet.next().await, 1, &[]));
    synced(&pods).await;
    let (_, mut events) = pods.subscribe();

    (2..FLOOD).for_each(|version| flood.event("MODIFIED", pod("a", version)));
    events.next().await.unwrap();
    watch.event("ADDED", pod("b", 2));
    while !matches!(events.next().await.unwrap(), Event::Added(pod) if pod.name() == "b") {}
    let reached = pods.find("loud", Some("default"), "a").found().unwrap();
    assert!(reached.resource_version().parse::<u64>().unwrap() < FLOOD / 4);
}

/// karmada 6598.
#[tokio::test(start_paused = true)]
async fn one_callers_timeout_does_not_stop_a_cache_that_others_use() {
    let mut script = Script::start(unchecked());
    let request = script.expect("stream").await;
    let impatient = script.manager.informer(Watch::of::<Pod>());
    assert!(!impatient.wait_synced(Wait::synced().timeout(SECOND)).await.is_synced());
    drop(impatient);
    let _watch = stream(request, 10, &[pod("a", 1)]);
    assert_eq!(script.contents().await, ["a@1"]);
}
