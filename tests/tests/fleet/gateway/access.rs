//! Who may read what, by real RBAC on a real hub.

use std::time::Duration;

use fleetwatch::Watch;
use fleetwatch_gateway::GatewayBuilder;
use serde_json::json;
use testkit::{Cluster, Grant, HUB, Rule, User, scripted::Server};
use tokio::time::Instant;

use super::{
    fleets::{Fleet, maps},
    front::Front,
    listener::Listener,
};

const MAPS: &str = "/api/v1/configmaps";
const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

fn members() -> Rule {
    Rule::new(&["get"], "fleetwatch.dev", "memberclusters/proxy")
}

fn read_maps() -> Rule {
    Rule::read("read.fleetwatch.dev", "configmaps")
}

/// The members `ap`, `eu` and `us`, each with the ConfigMaps `a` and `b`.
async fn gateway(hub: kube::Client) -> GatewayBuilder {
    let (fleet, fakes) = Fleet::of_fakes(["ap", "eu", "us"]);
    fleet.cache([maps(), "deploy".parse::<Watch>().unwrap(), "nodes".parse().unwrap()]);
    for fake in fakes {
        fake.put("a", "1").await;
        fake.put("b", "1").await;
    }
    fleet.gateway().hub(hub)
}

async fn start() -> (Cluster, Front) {
    let hub = testkit::local(HUB).await;
    let front = Front::ready(gateway(hub.client()).await.max_review_age(Duration::ZERO)).await;
    (hub, front)
}

pub(super) async fn user(
    hub: &Cluster,
    rules: impl IntoIterator<Item = Rule>,
) -> (User, Vec<Grant>) {
    let user = hub.user().await;
    let grants = futures::future::join_all(rules.into_iter().map(|rule| user.grant(rule))).await;
    (user, grants)
}

pub(super) async fn assert_codes(front: &Front, expected: &[(&str, u16)]) {
    for (path, code) in expected {
        assert_eq!(front.code(path).await, *code, "{path}");
    }
}

#[tokio::test]
async fn every_route_is_401_without_valid_credentials() {
    let (_, with_hub) = start().await;
    let without_hub = Front::ready(Fleet::of_fakes(["eu"]).0.gateway()).await;
    for front in [with_hub, without_hub] {
        for front in [
            front.anonymous(),
            front.bearing("wrong"),
            front.bearing(""),
            front.with("authorization", "Basic YTpi"),
        ] {
            for path in ["/version", "/api", "/healthz", MAPS, "/clusters/mars/api", "/nonsense"] {
                front.get(path).await.assert_refused(401, "Unauthorized");
            }
            front.send("POST", REVIEWS, vec![]).await.assert_refused(401, "Unauthorized");
        }
        front.with("impersonate-user", "x").get(MAPS).await.assert_refused(403, "impersonation");
    }
}

#[tokio::test]
async fn each_half_of_the_rights_is_needed_and_revoking_one_stops_the_next_page() {
    let (hub, front) = start().await;
    let (only_members, _grants) = user(&hub, [members(), Rule::read("", "configmaps")]).await;
    let denied = front.bearing(only_members.token()).get(MAPS).await;
    denied.assert_refused(403, r#"list resource "configmaps" in API group "read.fleetwatch.dev""#);
    let (user, mut grants) = user(&hub, [read_maps()]).await;
    let front = front.bearing(user.token());
    front.get(MAPS).await.assert_refused(403, "memberclusters/proxy");
    assert_codes(&front, &[("/apis", 200), ("/clusters/eu/apis", 403), ("/clusters/no/api", 403)])
        .await;

    let _members = user.grant(members()).await;
    assert_codes(&front, &[(&format!("{MAPS}?watch=1"), 200), ("/apis/apps/v1/deployments", 403)])
        .await;
    let _apps = user.grant(Rule::new(&["list"], "apps.read.fleetwatch.dev", "deployments")).await;
    let deployments = "/apis/apps/v1/deployments";
    assert_codes(&front, &[(deployments, 200), (&format!("{deployments}?watch=1"), 403)]).await;
    assert_eq!(front.code("/apis/apps/v1/watch/deployments").await, 403);

    let next = format!("{MAPS}?continue={}", front.get(&format!("{MAPS}?limit=1")).await.token());
    assert_eq!(front.code(&next).await, 200);
    grants.remove(0).revoke().await;
    assert_eq!(front.code(&next).await, 403);
}

#[tokio::test]
async fn a_user_can_be_limited_to_a_namespace_or_a_name() {
    let (hub, front) = start().await;
    let all = Rule::read("read.fleetwatch.dev", "*").within("default");
    let (local, _grants) = user(&hub, [members(), all]).await;
    let expected = [
        ("/api/v1/namespaces/default/configmaps", 200),
        ("/qualified/api/v1/namespaces/default/configmaps/a@eu", 200),
        ("/api/v1/namespaces/kube-system/configmaps", 403),
        (MAPS, 403),
        ("/api/v1/nodes", 403),
        ("/api/v1/namespaces/default/nodes", 404),
        ("/api/v1/namespaces/default/nodes?watch=1", 404),
        ("/api/v1/namespaces/default/nodes/a", 404),
    ];
    assert_codes(&front.bearing(local.token()), &expected).await;

    let (named, _grants) = user(&hub, [members(), read_maps().named("a")]).await;
    let (front, maps) =
        (front.bearing(named.token()), "/qualified/api/v1/namespaces/default/configmaps");
    assert_codes(&front, &[(&format!("{maps}/a@eu"), 200), (&format!("{maps}/b@eu"), 403)]).await;
    assert_codes(
        &front,
        &[(maps, 403), (&format!("{maps}?fieldSelector=metadata.name!%3Da"), 403)],
    )
    .await;
    let list = front.get(&format!("{MAPS}?fieldSelector=metadata.name%3Da")).await;
    assert_eq!(list.names(), ["a"; 3]);
}

#[tokio::test]
async fn a_user_can_be_limited_to_two_members() {
    let (hub, owner) = start().await;
    let (user, _grants) =
        user(&hub, [members().named("eu"), members().named("us"), read_maps()]).await;
    let front = owner.bearing(user.token());
    let labelled =
        |rest: &str| format!("/qualified{MAPS}?labelSelector=fleetwatch.dev/cluster{rest}");
    let list = front.get(&labelled("+in+(eu,us)")).await;
    assert_eq!(list.names(), ["a@eu", "b@eu", "a@us", "b@us"]);
    let one = "/api/v1/namespaces/default/configmaps/a";
    let foreign_page = owner.get(&format!("{MAPS}?limit=1")).await;
    let expected = [
        (&*format!("/clusters/eu{MAPS}"), 200),
        ("/clusters/us/api", 200),
        (&format!("/qualified{one}@us"), 200),
        (&format!("/qualified{MAPS}?watch=1&fieldSelector=metadata.name%3Da@us"), 200),
        (&format!("{MAPS}?fieldSelector=CLUSTER+in+(eu,us),data"), 200),
        (&format!("{MAPS}?fieldSelector=CLUSTER+in+(eu,ap)"), 403),
        (&format!("/qualified{MAPS}?fieldSelector=CLUSTER~%3Deu"), 403),
        (&format!("/qualified{MAPS}?fieldSelector=CLUSTER.labels.region%3Deu"), 403),
        (&format!("/clusters/ap{MAPS}"), 403),
        (&format!("/qualified{MAPS}?fieldSelector=spec.nodeName%3Da@ap"), 403),
        (&format!("/qualified{MAPS}?fieldSelector=spec.nodeName%3Da@ap,metadata.name%3Da@us"), 403),
        (&format!("/clusters/ap{MAPS}?labelSelector=fleetwatch.dev/cluster%3Deu"), 403),
        (&format!("/qualified{one}@ap"), 403),
        (&format!("/qualified{one}@eu@ap"), 403),
        (&format!("{one}@eu"), 200),
        (&format!("{one}@ap"), 404),
        (one, 409),
        (&format!("/qualified{MAPS}"), 403),
        (&labelled("+in+(eu,ap)"), 403),
        (&labelled("!%3Dap"), 403),
        (&labelled("%3Deu&fieldSelector=metadata.name%3Da@ap"), 403),
        (&format!("/clusters/eu{MAPS}?continue={}", foreign_page.token()), 400),
    ];
    assert_codes(&front, &expected).await;
    let counts = [
        (&*format!("/qualified{MAPS}?countBy=CLUSTER"), 403),
        (&labelled("%3Deu&countBy=CLUSTER"), 200),
    ];
    assert_codes(&front.with("accept", super::reports::ROWS), &counts).await;
}

#[tokio::test]
async fn an_admin_of_a_namespace_of_the_hub_gets_nothing() {
    let (hub, front) = start().await;
    let namespace = hub.namespace().await;
    let (admin, _grants) = user(&hub, [Rule::everything().within(&namespace)]).await;
    for view in ["", "/qualified", "/clusters/eu"] {
        let path = format!("{view}/api/v1/namespaces/{namespace}/configmaps");
        front.bearing(admin.token()).get(&path).await.assert_refused(403, "memberclusters/proxy");
    }
}

#[tokio::test]
async fn answers_are_reused_and_an_unreachable_hub_denies() {
    let hub = testkit::local(HUB).await;
    let (relay, through_relay) = hub.relay();
    let builder = gateway(through_relay.client()).await.max_review_age(Duration::from_secs(600));
    let owner = Front::ready(builder).await;
    let ((known, _grants), stranger) =
        (user(&hub, [members(), read_maps()]).await, hub.user().await);
    let front = owner.bearing(known.token());
    assert_eq!(front.code(MAPS).await, 200);

    relay.refuse();
    assert_eq!((front.code(MAPS).await, owner.code(MAPS).await), (200, 200));
    front.get(&format!("{MAPS}?watch=1")).await.assert_refused(503, "no SubjectAccessReview");
    let denied = owner.bearing(stranger.token()).get(MAPS).await;
    denied.assert_refused(503, "no TokenReview");
    assert!(!denied.json.to_string().contains(stranger.token()));
    relay.pass();
    assert_eq!(front.code(&format!("{MAPS}?watch=1")).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_users_watch_ends_within_ten_minutes_and_an_answer_within_ten_seconds() {
    let (client, mut hub) = Server::start();
    let review = |status| json!({"metadata": {}, "spec": {"token": ""}, "status": status});
    let user = review(json!({"authenticated": true, "user": {"username": "reader"}}));
    let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    hub.always("/apis/authentication.k8s.io/v1/tokenreviews", user);
    hub.always(reviews, review(json!({"allowed": true})));
    let front = Front::ready(gateway(client).await).await.bearing("a user's");
    let (mut watch, began) =
        (front.follow(&format!("{MAPS}?timeoutSeconds=9999")).await, Instant::now());

    hub.always(reviews, review(json!({"allowed": false})));
    front.until(MAPS, |list| list.code == 403).await;
    assert_eq!(began.elapsed().as_secs(), 10);
    assert_eq!(watch.try_next().await.unwrap(), None);
    assert!(began.elapsed() < Duration::from_secs(600));

    hub.intercept(reviews);
    let (denied, _unanswered) = tokio::join!(front.get(MAPS), hub.next());
    denied.assert_refused(503, "did not answer in time");
}

#[tokio::test]
async fn can_i_and_whoami_tell_what_the_gateway_would_do() {
    let (hub, front) = start().await;
    let everything = Rule::new(&["*"], "read.fleetwatch.dev", "*").within("default");
    let (user, _grants) = user(&hub, [members().named("eu"), everything]).await;
    let listener = Listener::start(&front).await;
    let kubectl = |view| listener.kubectl_with(&listener.kubeconfig(view).with_token(user.token()));
    let (eu, qualified, owner) =
        (kubectl("/clusters/eu"), kubectl("/qualified"), listener.kubectl(""));
    for (kubectl, question, is_allowed) in [
        (&eu, "list cm", true),
        (&eu, "list cm -A", false),
        (&eu, "delete cm", false),
        (&eu, "list nodes", false),
        (&qualified, "list cm", false),
        (&qualified, "get cm/a@eu", true),
        (&owner, "watch deploy -A", true),
        (&owner, "get deploy --subresource scale", false),
        (&owner, "list secrets", false),
        (&owner, "get /version", true),
    ] {
        let output = kubectl.output(["auth", "can-i"].into_iter().chain(question.split(' '))).await;
        let answer = if is_allowed { "yes" } else { "no - " };
        assert!(output.stdout.starts_with(answer), "can-i {question}: {output:?}");
    }
    let rules = eu.run(["auth", "can-i", "--list", "--no-headers"]).await;
    let resources = rules.lines().filter(|line| line.ends_with("[get list watch]"));
    let resources: Vec<_> = resources.filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(resources, ["configmaps", "memberclusters.fleetwatch.dev"], "{rules}");
    assert!(eu.run(["auth", "whoami"]).await.contains(user.name()));

    let review = json!({"spec": {"resourceAttributes": {"verb": "get", "resource": "configmaps"}}});
    let answer = front.send("POST", REVIEWS, review.to_string().into()).await;
    assert!(answer.code == 201 && answer.json["status"]["allowed"] == true, "{answer:?}");
    let protobuf = front.with("content-type", "application/vnd.kubernetes.protobuf");
    let list_maps = b"k8s\0\x12\x16\x12\x14\x0a\x12\x12\x04list\x2a\x0aconfigmaps";
    assert_eq!(
        protobuf.send("POST", REVIEWS, list_maps.into()).await.json["status"]["allowed"],
        true
    );
    protobuf.send("POST", REVIEWS, b"k8s\0\x12\x7f".into()).await.assert_refused(400, "is not a");
    front.send("POST", REVIEWS, vec![b' '; 70_000]).await.assert_refused(400, "65536 bytes");
}
