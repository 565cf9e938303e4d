//! How soon an outage shows and heals, with the default options.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use fleetwatch::{ClusterRegistry, Federation, Options, Reason, Wait, Watch};
use fleetwatch_tests::synced;
use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use testkit::scripted::{Request, Server};
use tokio::time::{Instant, sleep, timeout};

use super::script::{
    IDENTITY, MINUTE, SECOND, SYNCED, Script, bookmark, describe, pod, scripted_member, stale,
    stream,
};

/// client-go 374 and kube 1791.
#[tokio::test(start_paused = true)]
async fn a_silent_death_shows_within_20_seconds_and_heals_within_15_of_the_return() {
    // The death and the return fall at every point between two probes.
    for offset in 0..14 {
        let (mut script, watch) = Script::synced(Options::default()).await;
        sleep(offset * SECOND).await;
        let (identity, died) = (script.server.intercept(IDENTITY).unwrap(), Instant::now());
        script.reaches(stale(Reason::Unreachable)).await;
        assert!(died.elapsed() <= 20 * SECOND, "{:?}", died.elapsed());
        assert!(watch.is_abandoned() && !script.manager.health().is_ready());

        sleep(if offset == 0 { 600 * MINUTE } else { 10 * MINUTE } + offset * SECOND).await;
        assert_eq!(script.contents().await, ["a@1", "b@2"]);
        script.server.always(IDENTITY, identity);
        let returned = Instant::now();
        script.expect("watch from 10").await.fail(410, "Expired");
        let _watch = stream(script.expect("stream").await, 99, &[pod("a", 98)]);
        script.reaches(SYNCED).await;
        assert!(returned.elapsed() <= 15 * SECOND, "{:?}", returned.elapsed());
        assert_eq!(script.contents().await, ["a@98"]);
    }
}

#[tokio::test(start_paused = true)]
async fn failures_before_an_outage_do_not_slow_the_recovery_from_it() {
    let (mut script, watch) = Script::synced(Options::default()).await;
    watch.abort();
    for _ in 0..10 {
        script.expect("watch from 10").await.fail(429, "TooManyRequests");
    }
    let request = script.expect("watch from 10").await;
    let identity = script.server.intercept(IDENTITY).unwrap();
    drop(request);
    sleep(5 * MINUTE).await;
    script.server.always(IDENTITY, identity);
    script.expect("watch from 10").await.fail(410, "Expired");
    let expired = Instant::now();
    script.expect("stream").await;
    assert!(expired.elapsed() < SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_queues_behind_data_does_not_end_a_working_watch() {
    let (script, watch) = Script::synced(Options::default()).await;
    script.server.intercept(IDENTITY);
    for version in 11..21 {
        sleep(5 * SECOND).await;
        watch.event("BOOKMARK", bookmark(version));
    }
    assert_eq!((script.state(), script.status().errors()), (SYNCED, 0));

    let last = Instant::now();
    script.reaches(stale(Reason::Unreachable)).await;
    assert!(last.elapsed() <= 9 * SECOND);
}

/// Refuses probes until a request for pods comes.
async fn next_for_pods(server: &mut Server) -> Request {
    loop {
        let request = server.next().await;
        if request.path() != IDENTITY {
            return request;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_hundred_members_that_return_together_do_not_stampede() {
    let registry = ClusterRegistry::new(Options::default());
    let pods = Federation::new(registry.clone()).informer(Watch::of::<Pod>());
    let (listing, most_listing) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let began = Instant::now();
    let lives = (0..200).map(|number| {
        let (member, mut server) = scripted_member(&format!("m{number}"));
        registry.insert(member);
        let (listing, most_listing) = (listing.clone(), most_listing.clone());
        tokio::spawn(async move {
            let watch = stream(server.next().await, 1, &[]);
            tokio::time::sleep_until(began + 5 * SECOND).await;
            let identity = server.intercept(IDENTITY).unwrap();
            watch.abort();
            assert!(timeout(MINUTE, next_for_pods(&mut server)).await.is_err());
            server.always(IDENTITY, identity);

            next_for_pods(&mut server).await.fail(410, "Expired");
            let resumed = Instant::now();
            let mut list = server.next().await;
            // A check may have slipped in, and been dropped with the watch.
            while describe(&list) != "stream" {
                list = server.next().await;
            }
            most_listing.fetch_max(listing.fetch_add(1, Relaxed) + 1, Relaxed);
            sleep(SECOND / 2).await;
            listing.fetch_sub(1, Relaxed);
            (resumed, stream(list, 2, &[]), server)
        })
    });
    let members: Vec<_> = join_all(lives).await.into_iter().map(Result::unwrap).collect();
    synced(&pods).await;
    assert!(began.elapsed() <= (5 + 60 + 15) * SECOND);
    assert_eq!(most_listing.load(Relaxed), 16);

    let mut resumed: Vec<_> = members.iter().map(|member| member.0).collect();
    resumed.sort();
    let shortest = resumed.windows(100).map(|half| half[99] - half[0]).min().unwrap();
    assert!(shortest > SECOND, "half of the fleet came back within {shortest:?}");
}

#[tokio::test(start_paused = true)]
async fn a_clients_open_requests_fail_when_its_member_dies_silently_or_is_stopped() {
    for is_stopped in [false, true] {
        let (mut script, _watch) = Script::synced(Options::default()).await;
        let (api, parameters) = (Api::<Pod>::all(script.manager.client()), Default::default());
        let (events, _reply) = tokio::join!(api.watch(&parameters, "10"), async {
            script.server.next().await.stream()
        });
        let mut events = events.unwrap().boxed();
        let end = async {
            let hanging = script.server.next().await;
            match is_stopped {
                true => script.manager.stop().await,
                false => drop(script.server.intercept(IDENTITY)),
            }
            hanging
        };
        let everything = Default::default();
        let all = async { tokio::join!(api.list(&everything), events.next(), end) };
        let (list, event, _hanging) = timeout(20 * SECOND, all).await.expect("no wait for ever");
        assert!(list.is_err());
        assert!(matches!(event, Some(Err(_))), "{event:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn options_at_their_extremes_overflow_nothing() {
    let options = Options::default()
        .linger(Duration::MAX)
        .list_timeout(Duration::MAX)
        .ping_interval(Duration::MAX)
        .ping_timeout(Duration::MAX)
        .retry_interval(Duration::MAX)
        .check_interval(Duration::MAX)
        .discovery_interval(Duration::MAX)
        .max_concurrent_lists(usize::MAX)
        .max_queued_events(usize::MAX)
        .max_member_bytes(usize::MAX);
    let (mut script, watch) = Script::synced(options).await;
    watch.abort();
    script.expect("watch from 10").await.fail(410, "Expired");
    let _watch = stream(script.expect("stream").await, 20, &[pod("a", 1)]);
    assert!(script.pods.wait_synced(Wait::synced().timeout(Duration::MAX)).await.is_synced());
    script.manager.discover().await.unwrap();
}
