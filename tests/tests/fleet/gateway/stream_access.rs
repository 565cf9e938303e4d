//! Who may open a stream to which pod, where a hub decides.

use std::time::Duration;

use fleetwatch::{Member, Options};
use fleetwatch_gateway::{GatewayBuilder, PassThrough};
use http_body_util::BodyExt;
use serde_json::json;
use testkit::{HUB, Rule, scripted::Server};
use tokio::time::{Instant, sleep};

use super::{
    access::{assert_codes, user},
    fleets::Fleet,
    front::{Answer, Front},
    kubelet::Kubelet,
    listener::Listener,
};

const ACCESS: &str = "access.fleetwatch.dev";

fn log(namespace: &str, pod: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{pod}/log")
}

fn opted_in(member: Member) -> Member {
    member.annotation(PassThrough::ANNOTATION, "exec, logs")
}

/// `eu` and `us` have opted in, and `ap` has not. Each has the pods `shop/web` and `billing/web`.
async fn gateway(hub: kube::Client) -> GatewayBuilder {
    let fleet = Fleet::new(Options::default(), ["pods".parse().unwrap()]);
    for name in ["ap", "eu", "us"] {
        let member = Kubelet::new(name, &["shop/web", "billing/web"]).await.in_memory();
        let member = member.labels([("region", name)]);
        fleet.registry.insert(if name == "ap" { member } else { opted_in(member) });
    }
    fleet.gateway().hub(hub).pass_through(PassThrough::ALL.iter().copied())
}

#[tokio::test]
async fn neither_a_reader_nor_the_gateways_own_token_may_open_a_stream() {
    let hub = testkit::local(HUB).await;
    let owner = Front::ready(gateway(hub.client()).await).await;
    owner.get(&log("shop", "web@eu")).await.assert_refused(403, "own token can only read");
    let rules =
        ["fleetwatch.dev", "read.fleetwatch.dev", ""].map(|group| Rule::new(&["*"], group, "*"));
    let (reader, _grants) = user(&hub, rules).await;
    let front = owner.bearing(reader.token());
    assert_eq!(front.code("/api/v1/namespaces/shop/pods/web@eu").await, 200);
    front.get(&log("shop", "web@eu")).await.assert_refused(
        403,
        r#"get resource "pods/log" named "eu" in API group "access.fleetwatch.dev""#,
    );
}

#[tokio::test]
async fn one_review_covers_the_member_the_namespace_and_the_subresource() {
    let hub = testkit::local(HUB).await;
    let front = Front::ready(gateway(hub.client()).await).await;
    let logs = |name| Rule::new(&["get"], ACCESS, "pods/log").named(name);
    let rules = [
        logs("shop@region=eu"),
        logs("billing@us"),
        logs("ap"),
        Rule::new(&["get"], ACCESS, "pods/exec"),
    ];
    let (user, _grants) = user(&hub, rules).await;
    let front = front.bearing(user.token());
    let expected = [
        (&*log("shop", "web@eu"), 200),
        (&log("billing", "web@us"), 200),
        (&log("shop", "web@us"), 403),
        (&log("billing", "web@eu"), 403),
        (&log("shop", "web@absent"), 403),
        (&format!("/clusters/us{}", log("shop", "web")), 403),
    ];
    assert_codes(&front, &expected).await;
    front.get(&log("shop", "web@ap")).await.assert_refused(403, "ap has not opted in to logs");

    // A WebSocket opens with a GET, and still takes `create`.
    let exec = "/api/v1/namespaces/shop/pods/web@eu/exec";
    let answer = Answer::read(front.upgrading("websocket").connect("GET", exec).await).await;
    answer.assert_refused(403, r#"create resource "pods/exec""#);

    let listener = Listener::start(&front).await;
    let kubectl =
        listener.kubectl_with(&listener.kubeconfig("/clusters/eu").with_token(user.token()));
    let _known = user.grant(Rule::new(&["get"], ACCESS, "memberclusters")).await;
    let rules = kubectl.run(["auth", "can-i", "--list", "-n", "shop"]).await;
    assert!(rules.contains("pods/log") && !rules.contains("pods/exec"), "{rules}");
}

#[tokio::test]
async fn a_right_in_one_member_does_not_pick_among_the_pods_of_one_name() {
    let hub = testkit::local(HUB).await;
    let front = Front::ready(gateway(hub.client()).await.max_review_age(Duration::ZERO)).await;
    let rules = [
        Rule::new(&["get"], ACCESS, "pods/log").named("eu"),
        Rule::read("read.fleetwatch.dev", "pods"),
        Rule::new(&["get"], "fleetwatch.dev", "memberclusters/proxy").named("eu"),
    ];
    let (user, _grants) = user(&hub, rules).await;
    let front = front.bearing(user.token());
    assert_eq!(front.get(&log("shop", "web")).await.bytes, "log of web in eu\n");
    let _us =
        user.grant(Rule::new(&["get"], "fleetwatch.dev", "memberclusters/proxy").named("us")).await;
    front.get(&log("shop", "web")).await.assert_refused(409, "in 2 members: eu, us.");
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_authorized_again_every_ten_minutes() {
    let (client, hub) = Server::start();
    let review = |status| json!({"metadata": {}, "spec": {"token": ""}, "status": status});
    let user = review(json!({"authenticated": true, "user": {"username": "reader"}}));
    let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    hub.always("/apis/authentication.k8s.io/v1/tokenreviews", user);
    hub.always(reviews, review(json!({"allowed": true})));
    let front = Front::ready(gateway(client).await).await.bearing("a user's");
    let path = format!("{}?follow=true", log("shop", "web@eu"));
    let (answer, began) = (front.open("GET", &path, vec![]).await, Instant::now());

    let revoke = async {
        sleep(Duration::from_mins(25)).await;
        hub.always(reviews, review(json!({"allowed": false})));
    };
    let (outcome, ()) = tokio::join!(answer.into_body().collect(), revoke);
    assert!(outcome.unwrap_err().to_string().contains("cannot get"));
    assert_eq!(began.elapsed().as_secs(), 30 * 60);
}
