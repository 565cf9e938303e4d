//! Readers who may see only some members, by real RBAC on a real hub.

use std::time::Duration;

use fleetwatch::{Connection, Error, Member, Options, Reason};
use testkit::{Cluster, HUB, Rule};

use super::{
    access::{assert_codes, user},
    fleets::{Fake, Fleet, maps},
    front::{Answer, Front},
    listener::Listener,
    reports::ROWS,
};

const ACCESS: &str = "access.fleetwatch.dev";
const MEMBERS: &str = "/apis/fleetwatch.dev/v1alpha1/memberclusters";

fn path(view: &str, namespace: &str) -> String {
    format!("{view}/api/v1/namespaces/{namespace}/configmaps")
}

/// What one entry under `teams` in the chart grants.
fn team(namespace: &str, label: &str) -> [Rule; 2] {
    let read = Rule::read(ACCESS, "configmaps").named(&format!("{namespace}@{label}"));
    [Rule::new(&["get"], ACCESS, "memberclusters").named(label), read]
}

/// Its namespaces `shop` and `billing` each have a ConfigMap with the member's name, and `settings`.
async fn join(fleet: &Fleet, name: &str, region: &str) -> Fake {
    let fake = Fake::default();
    for namespace in ["shop", "billing"] {
        fake.add_namespace(namespace).await;
        fake.put(&format!("{namespace}/{name}"), "1").await;
        fake.put(&format!("{namespace}/settings"), "1").await;
    }
    fleet.registry.insert(fake.0.member(name).labels([("region", region)]));
    fake
}

async fn start() -> (Cluster, Fleet, Front) {
    let (hub, fleet) = (testkit::local(HUB).await, Fleet::new(Options::default(), [maps()]));
    join(&fleet, "paris", "europe").await;
    join(&fleet, "ohio", "america").await;
    let front =
        Front::ready(fleet.gateway().hub(hub.client()).max_review_age(Duration::ZERO)).await;
    (hub, fleet, front)
}

#[tokio::test]
async fn crossed_grants_do_not_multiply() {
    let (hub, _fleet, front) = start().await;
    let rules = [team("shop", "region=europe"), team("billing", "region=america")];
    let (user, _grants) = user(&hub, rules.into_iter().flatten()).await;
    let front = front.bearing(user.token());
    for (namespace, member) in [("shop", "paris"), ("billing", "ohio")] {
        let list = front.get(&path("", namespace)).await;
        assert_eq!(list.names(), [member, "settings"]);
        list.assert_warns("only the members that your rights open");
    }
    let by_label = |namespace, rest| {
        format!("{}?fieldSelector=CLUSTER.labels.region{rest}", path("/qualified", namespace))
    };
    let expected = [
        (&*path("/clusters/paris", "shop"), 200),
        (&path("/clusters/ohio", "shop"), 403),
        (&path("/clusters/paris", "billing"), 403),
        (&path("/partitioned", "shop@paris"), 200),
        (&path("", "shop@ohio"), 403),
        (&path("/qualified", "shop"), 403),
        (&by_label("shop", "%3Deurope"), 200),
        (&by_label("shop", "+in+(europe,america)"), 403),
        (&by_label("shop", "!%3Damerica"), 403),
        (&path("", "default"), 403),
        ("/api/v1/configmaps", 403),
        ("/api/v1/configmaps?fieldSelector=metadata.namespace%3Dshop", 403),
    ];
    assert_codes(&front, &expected).await;

    let listener = Listener::start(&front).await;
    let kubectl = listener.kubectl_with(&listener.kubeconfig("").with_token(user.token()));
    for (namespace, is_listed) in [("shop", true), ("default", false)] {
        let rules = kubectl.run(["auth", "can-i", "--list", "-n", namespace]).await;
        assert_eq!(rules.contains("configmaps"), is_listed, "{rules}");
    }
}

#[tokio::test]
async fn a_label_opens_a_new_member_and_closes_one_that_loses_it() {
    let (hub, fleet, front) = start().await;
    let (user, _grants) = user(&hub, team("shop", "region=europe")).await;
    let (front, shop) = (front.bearing(user.token()), path("", "shop"));
    let mut watch = front.follow(&shop).await;
    let first_page = front.get(&format!("{shop}?limit=1")).await;
    join(&fleet, "texas", "america").await;
    let berlin = join(&fleet, "berlin", "europe").await;
    // The objects of a member's first list come in no order.
    let added = [watch.next().await, watch.next().await];
    let mut added =
        added.map(|own| format!("{} {}", own["type"], own["object"]["metadata"]["name"]));
    added.sort();
    assert_eq!(added, [r#""ADDED" "berlin""#, r#""ADDED" "settings""#]);
    assert_eq!(
        front.get(&format!("{shop}?continue={}", first_page.token())).await.names(),
        ["settings"]
    );

    fleet.registry.insert(berlin.0.member("berlin").labels([("region", "america")]));
    watch.expect(&["DELETED berlin", "DELETED settings"]).await;
    assert_eq!(front.code(&path("/clusters/berlin", "shop")).await, 403);

    let _more = user.grant(Rule::read(ACCESS, "configmaps").named("ohio")).await;
    let _known = user.grant(Rule::new(&["get"], ACCESS, "memberclusters").named("ohio")).await;
    front
        .get(&format!("{shop}?continue={}", first_page.token()))
        .await
        .assert_refused(410, "your rights");
}

#[tokio::test]
async fn the_released_right_takes_a_label_too() {
    let (hub, _fleet, front) = start().await;
    let europe =
        Rule::new(&["get"], "fleetwatch.dev", "memberclusters/proxy").named("region=europe");
    let (user, _grants) = user(&hub, [europe, Rule::read("read.fleetwatch.dev", "*")]).await;
    let list = front.bearing(user.token()).get("/api/v1/configmaps").await;
    assert_eq!(list.names(), ["paris", "settings", "paris", "settings"]);
}

#[tokio::test]
async fn a_team_hears_no_word_of_other_members() {
    let (hub, fleet, owner) = start().await;
    let down = Connection::unusable(Error::new(Reason::Unreachable, "tokyo is down"));
    fleet.registry.insert(Member::new("tokyo", down).labels([("secret-label", "x")]));
    fleet.registry.source("inventory").set_problems(vec![Error::new(Reason::Forbidden, "osaka")]);
    let shop = path("", "shop");
    owner.until(&shop, |list| list.warnings().iter().any(|text| text.contains("tokyo"))).await;
    let (user, _grants) = user(&hub, team("shop", "region=europe")).await;
    let front = owner.bearing(user.token());
    let said = |answer: Answer| {
        format!(
            "{} {:?} {}",
            answer.code,
            answer.warnings(),
            String::from_utf8_lossy(&answer.bytes)
        )
    };

    let mut answers = vec![
        front.with("accept", ROWS).get(&format!("{shop}?countBy=CLUSTER")).await,
        front.send("DELETE", &format!("{shop}/settings"), vec![]).await,
        front.with("kubectl-command", "kubectl wait").get(&shop).await,
    ];
    for path in [&shop, &format!("{shop}/settings"), &format!("{shop}/absent"), MEMBERS] {
        answers.push(front.get(path).await);
    }
    assert_eq!(
        Vec::from_iter(answers.iter().map(|own| own.code)),
        [200, 405, 200, 200, 200, 503, 200]
    );
    for text in answers.into_iter().map(said) {
        assert!(
            ["ohio", "tokyo", "osaka", " of 3"].iter().all(|word| !text.contains(word)),
            "{text}"
        );
    }

    // A member that is hidden looks like one that does not exist.
    for template in [
        format!("{shop}/settings@NAME"),
        format!("{shop}?labelSelector=fleetwatch.dev/cluster!%3DNAME"),
        format!("{shop}?fieldSelector=CLUSTER%3DNAME"),
        format!("{shop}?fieldSelector=NAME+in+(a@NAME)").replacen("NAME", "metadata.name", 1),
        format!("{MEMBERS}/NAME"),
        "/clusters/NAME/api".to_owned(),
        "/clusters/NAME/openapi/v2".to_owned(),
    ] {
        let ask = async |name| {
            said(front.get(&template.replace("NAME", name)).await).replace(name, "NAME")
        };
        assert_eq!(ask("ohio").await, ask("mars").await, "{template}");
    }
    let by_label =
        async |key| said(front.get(&format!("{shop}?fieldSelector=CLUSTER.labels.{key}")).await);
    assert_eq!(by_label("secret-label").await, by_label("no-such-label").await);
}
