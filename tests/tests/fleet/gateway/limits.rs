//! Paging, large lists, and what happens past each limit.

use std::{collections::BTreeSet, io::Read, time::Duration};

use http_body_util::BodyExt;
use tokio::time::sleep;

use super::{
    fleets::{Fake, Fleet, maps},
    front::{Front, idle},
};

const MAPS: &str = "/api/v1/configmaps";

/// Half a megabyte, which no list sends at once.
async fn fill(fake: &Fake) {
    for number in 0..50 {
        fake.put(&format!("map-{number}"), &"x".repeat(10_000)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn pages_come_from_one_snapshot_in_a_servers_order() {
    let (fleet, fakes) = Fleet::of_fakes(["eu", "us"]);
    let front = Front::ready(fleet.gateway()).await;
    let (mut rng, mut model) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    let namespaces = ["a", "a-b", "ab"];
    for (fake, namespace) in fakes.iter().flat_map(|fake| namespaces.map(|each| (fake, each))) {
        fake.add_namespace(namespace).await;
    }
    let mut churn = async |model: &mut BTreeSet<(usize, String)>, changes: usize| {
        for _ in 0..changes {
            let name = format!("{}/m{}", namespaces[rng.usize(..3)], rng.u8(..200));
            let key = (usize::from(rng.u8(..4) == 0), name);
            match model.remove(&key) {
                true => fakes[key.0].delete(&key.1).await,
                false => {
                    fakes[key.0].put(&key.1, "1").await;
                    model.insert(key);
                }
            }
        }
        idle().await;
    };
    churn(&mut model, 700).await;

    for (path, prefix) in [(MAPS, ""), ("/api/v1/namespaces/a/configmaps", "a/")] {
        let within = model.iter().filter(|(_, name)| name.starts_with(prefix));
        let expected: Vec<_> =
            within.map(|(_, name)| name.split_once('/').unwrap().1.to_owned()).collect();
        let mut page = front.get(&format!("{path}?limit=37")).await;
        let (version, mut listed) = (page.version(), Vec::new());
        loop {
            listed.extend(page.names().into_iter().map(str::to_owned));
            let Some(remaining) = page.json["metadata"]["remainingItemCount"].as_u64() else {
                break;
            };
            assert_eq!(listed.len() + remaining as usize, expected.len());
            churn(&mut model, 20).await;
            page = front.get(&format!("{path}?limit=37&continue={}", page.token())).await;
            assert_eq!(page.version(), version);
        }
        assert_eq!(listed, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn snapshots_expire_by_count_and_by_age() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    fleet.cache([maps(), "secrets".parse().unwrap()]);
    eu.put("a", "1").await;
    eu.put("b", "1").await;
    let builder = fleet.gateway().max_snapshots(2).max_snapshot_age(Duration::from_secs(30));
    let front = Front::ready(builder).await;
    let mut next = Vec::new();
    for _ in 0..3 {
        let page = front.get(&format!("{MAPS}?limit=1")).await;
        next.push(format!("{MAPS}?limit=1&continue={}", page.token()));
    }
    front.get(&next[0]).await.assert_refused(410, "at most 2 snapshots");
    assert_eq!(front.get(&next[1]).await.names(), ["b"]);
    for other in [next[1].replace("configmaps", "secrets"), format!("/clusters/eu{}", next[1])] {
        front.get(&other).await.assert_refused(400, "another list");
    }
    let far = format!("{}{}", next[1].strip_suffix('1').unwrap(), usize::MAX);
    assert!(front.get(&far).await.json["items"].as_array().unwrap().is_empty());

    sleep(Duration::from_secs(36)).await;
    assert_eq!(front.gateway.stats().snapshots, 0);
    front.get(&next[2]).await.assert_refused(410, "each for 30s");
    assert_eq!(front.get(&format!("{MAPS}?limit=1&resourceVersion=0")).await.names(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_large_list_is_compressed_and_only_on_request() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    fill(&eu).await;
    let front = Front::ready(fleet.gateway()).await;
    let gzip = front.with("accept-encoding", "br, gzip");
    let (plain, packed) = (front.get(MAPS).await, gzip.get(MAPS).await);
    assert_eq!(packed.headers["content-encoding"], "gzip");
    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(&packed.bytes[..]).read_to_end(&mut unpacked).unwrap();
    assert!(unpacked == plain.bytes && plain.names().len() == 50);
    assert_eq!(gzip.get(&format!("{MAPS}?limit=1")).await.names().len(), 1);
    assert_eq!(front.with("accept-encoding", "gzip;q=0").get(MAPS).await.names().len(), 50);
}

#[tokio::test(start_paused = true)]
async fn requests_and_watches_past_their_limits_get_429() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    fill(&eu).await;
    let front = Front::ready(fleet.gateway().max_requests(1).max_watches(1)).await;
    let watch = front.follow(MAPS).await;
    let list = front.open("GET", MAPS, Vec::new()).await;
    for (path, limit) in
        [("/api", "1 requests in flight"), (&format!("{MAPS}?watch=1"), "1 open watches")]
    {
        let answer = front.get(path).await;
        answer.assert_refused(429, limit);
        assert_eq!(answer.headers["retry-after"], "1");
    }
    let stats = front.gateway.stats();
    assert_eq!((stats.requests_in_flight, stats.open_watches, stats.throttled), (1, 1, 2));

    drop((watch, list));
    idle().await;
    front.follow(MAPS).await;
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_reading_loses_its_place_and_gets_no_clean_end() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    fill(&eu).await;
    let front = Front::ready(fleet.gateway()).await;
    let list = front.open("GET", MAPS, Vec::new()).await;
    let watch = front.open("GET", &format!("{MAPS}?watch=1"), Vec::new()).await;
    let brief = front.open("GET", &format!("{MAPS}?watch=1&timeoutSeconds=5"), Vec::new()).await;
    sleep(Duration::from_secs(61)).await;
    let stats = front.gateway.stats();
    assert_eq!((stats.requests_in_flight, stats.open_watches), (0, 0));
    for answer in [list, watch, brief] {
        assert!(answer.into_body().collect().await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_watch_falls_off_the_log_and_holds_up_no_other() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    fleet.cache([maps(), "secrets".parse().unwrap()]);
    eu.put("a", "").await;
    let front = Front::ready(fleet.gateway().max_log_bytes(8192)).await;
    let quiet = format!(
        "/api/v1/secrets?watch=1&timeoutSeconds=1&resourceVersion={}",
        front.get(MAPS).await.version()
    );
    let (mut stalled, mut reading) = (front.follow(MAPS).await, front.follow(MAPS).await);
    for number in 0..200 {
        eu.put("a", &number.to_string()).await;
        assert_eq!(reading.expect(&["MODIFIED a"]).await[0]["data"]["value"], number.to_string());
        assert!(front.gateway.stats().log_bytes <= 8192);
    }
    // What it gets before the expiry has no gap.
    for number in 0.. {
        let event = stalled.next().await;
        if event["type"] == "ERROR" {
            assert!(event["object"]["code"] == 410 && number < 10, "{event}");
            break;
        }
        assert_eq!(event["object"]["data"]["value"], number.to_string());
    }
    front.watch(&quiet).await.expect_end().await;
}
