//! A reader that takes all that it can harms no other reader.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tower::ServiceExt;

use super::{
    fleets::{Fake, Fleet},
    front::{Front, idle},
};

const MAPS: &str = "/api/v1/configmaps";

/// A hub that allows everything, and takes each token for its user's name. It takes `junk_delay` to
/// reject a token that starts with `junk`, and counts the reviews of the others.
fn hub(junk_delay: Duration) -> (kube::Client, Arc<AtomicUsize>) {
    let reviews = Arc::<AtomicUsize>::default();
    let counted = Arc::clone(&reviews);
    let service = tower::service_fn(move |request: Request<Body>| {
        let counted = Arc::clone(&counted);
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let mut review: Value = serde_json::from_slice(&body).unwrap();
            review["status"] = match review["spec"]["token"].as_str() {
                Some(token) if token.starts_with("junk") => {
                    sleep(junk_delay).await;
                    json!({"authenticated": false})
                }
                Some(token) => {
                    counted.fetch_add(1, Relaxed);
                    json!({"authenticated": true, "user": {"username": token}})
                }
                None => json!({"allowed": true}),
            };
            Ok::<_, Infallible>(Response::new(Body::from(review.to_string().into_bytes())))
        }
    });
    (kube::Client::new(service, "default"), reviews)
}

/// One member with half a megabyte, which no list sends at once.
async fn fleet() -> (Fleet, Fake) {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    for number in 0..50 {
        eu.put(&format!("map-{number}"), &"x".repeat(10_000)).await;
    }
    (fleet, eu)
}

/// Starts this many reviews whose bodies never come.
async fn send_slowly(front: &Front, user: &str, count: usize) -> JoinSet<u16> {
    let mut reviews = JoinSet::new();
    for _ in 0..count {
        let body = StreamBody::new(futures::stream::pending::<std::io::Result<Frame<Bytes>>>());
        let request = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        let request = request.header("authorization", format!("Bearer {user}")).body(body);
        let answer = front.gateway.clone().oneshot(request.unwrap());
        reviews.spawn(async { answer.await.unwrap().status().as_u16() });
    }
    idle().await;
    reviews
}

/// Keeps this many junk tokens, each a new one, on their way through the gateway.
fn flood(front: &Front, senders: usize) -> JoinSet<()> {
    let send = |sender| {
        let front = front.clone();
        async move {
            for number in 0..1000 {
                if front.bearing(&format!("junk-{sender}-{number}")).code("/api").await != 401 {
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
    };
    (0..senders).map(send).collect()
}

#[tokio::test(start_paused = true)]
async fn users_who_send_their_reviews_slowly_keep_no_other_out() {
    let (fleet, _eu) = fleet().await;
    let front = Front::ready(fleet.gateway().hub(hub(Duration::ZERO).0)).await;
    let mut held = vec![send_slowly(&front, "slow", 500).await];
    assert!(front.gateway.stats().requests_in_flight >= 380);
    for more in ["slower", "slowest", "sloth"] {
        assert_eq!(front.bearing("other").get(MAPS).await.names().len(), 50);
        assert_eq!(front.code("/api").await, 200);
        held.push(send_slowly(&front, more, 500).await);
    }
    assert_eq!(front.gateway.stats().requests_in_flight, 400);
    for reviews in held {
        assert!(reviews.join_all().await.iter().all(|code| [400, 429].contains(code)));
    }
    assert_eq!(front.gateway.stats().requests_in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_user_who_holds_every_watch_gives_up_half_to_another_who_needs_them() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway().hub(hub(Duration::ZERO).0).max_watches(40)).await;
    let mut users = [Vec::new(), Vec::new()];
    for (user, watches) in ["first", "second"].into_iter().zip(&mut users) {
        let (front, path) = (front.bearing(user), format!("{MAPS}?watch=1"));
        while let answer = front.open("GET", &path, Vec::new()).await
            && answer.status() == 200
        {
            watches.push(answer.into_body());
        }
    }
    assert_eq!(users.each_ref().map(Vec::len), [38, 20]);
    eu.put("a", "1").await;
    for watches in users {
        let mut alive = 0;
        for mut watch in watches {
            alive += usize::from(watch.frame().await.unwrap().is_ok());
        }
        assert_eq!(alive, 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_read_slowly_is_broken_off_at_its_deadline() {
    let (fleet, eu) = fleet().await;
    for number in 50..100 {
        eu.put(&format!("map-{number}"), &"x".repeat(10_000)).await;
    }
    let front = Front::ready(fleet.gateway()).await;
    let (mut list, began) = (front.open("GET", MAPS, Vec::new()).await, Instant::now());
    while front.gateway.stats().requests_in_flight > 0 {
        let _ = list.frame().await;
        sleep(Duration::from_secs(45)).await;
    }
    assert_eq!(began.elapsed().as_secs(), 7 * 45);
    assert!(list.collect().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_user_who_starts_many_paged_lists_expires_only_their_own() {
    let (fleet, _eu) = fleet().await;
    let front = Front::ready(fleet.gateway().hub(hub(Duration::ZERO).0).max_snapshots(4)).await;
    let (modest, greedy, first) =
        (front.bearing("modest"), front.bearing("greedy"), format!("{MAPS}?limit=1"));
    let next = format!("{first}&continue={}", modest.get(&first).await.token());
    for _ in 0..20 {
        greedy.get(&first).await.token();
    }
    assert_eq!(modest.code(&next).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_known_user_is_reviewed_at_once_during_a_flood_of_junk_tokens() {
    let (fleet, _eu) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway().hub(hub(Duration::from_secs(9)).0)).await;
    let known = front.bearing("known");
    assert_eq!(known.code(MAPS).await, 200);
    let _flood = flood(&front, 300);
    for _ in 0..3 {
        sleep(Duration::from_secs(11)).await;
        let asked = Instant::now();
        assert_eq!((known.code(MAPS).await, asked.elapsed()), (200, Duration::ZERO));
    }
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_gets_a_turn_during_a_flood_of_junk_tokens() {
    let (fleet, _eu) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway().hub(hub(Duration::from_millis(300)).0)).await;
    let _flood = flood(&front, 500);
    idle().await;
    assert_eq!(front.bearing("newcomer").code(MAPS).await, 200);
}

#[tokio::test(start_paused = true)]
async fn junk_tokens_evict_no_answer_about_a_known_user() {
    let ((fleet, _eu), (hub, reviews)) = (Fleet::of_fakes(["eu"]), hub(Duration::ZERO));
    let front = Front::ready(fleet.gateway().hub(hub)).await;
    for junk in [8200, 0] {
        for user in 0..20 {
            assert_eq!(front.bearing(&format!("user-{user}")).code("/api").await, 200);
        }
        for number in 0..junk {
            assert_eq!(front.bearing(&format!("junk-{number}")).code("/api").await, 401);
        }
    }
    assert_eq!(reviews.load(Relaxed), 20);
}
