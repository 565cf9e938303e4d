//! The gateway's own list of its members.

use fleetwatch::{Error, Reason};

use super::{
    fleets::{Fake, Fleet},
    front::{Front, STREAMING_LIST, version},
    listener::Listener,
};

const MEMBERS: &str = "/apis/fleetwatch.dev/v1alpha1/memberclusters";

#[tokio::test]
async fn kubectl_shows_each_members_labels_version_and_state() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    fleet.registry.insert(eu.0.member("eu").labels([("region", "europe")]));
    let front = Front::ready(fleet.gateway()).await;
    us.0.set_reachable(false);
    front.until_listed(&format!("{MEMBERS}?fieldSelector=READY%3DFalse"), &["us"]).await;
    front.until_listed(&format!("{MEMBERS}?fieldSelector=SYNCED%3DTrue"), &["eu"]).await;

    let listener = Listener::start(&front).await;
    let table = listener.kubectl("").run(["get", "memberclusters", "-Lregion"]).await;
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(rows[0], ["NAME", "READY", "SYNCED", "REASON", "VERSION", "AGE", "REGION"]);
    assert!(
        matches!(rows[1][..], ["eu", "True", "True", own, _, "europe"] if own.starts_with("v1.")),
        "{table}"
    );
    assert_eq!(rows[2][..4], ["us", "False", "False", "Unreachable"]);
    for (view, args, expected) in [
        ("/partitioned", "-lregion=europe", "eu"),
        ("/qualified", "us", "us"),
        ("/clusters/us", "-A", "us"),
    ] {
        let names = listener.kubectl(view).run(["get", "membercluster", "-oname", args]).await;
        assert_eq!(names.trim(), format!("membercluster.fleetwatch.dev/{expected}"));
    }
    front.get(&format!("{MEMBERS}?fieldSelector=spec.x%3D1")).await.assert_refused(400, "READY");
}

#[tokio::test(start_paused = true)]
async fn a_watch_follows_members_as_they_come_change_and_go() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    front.until_listed(&format!("{MEMBERS}?fieldSelector=SYNCED%3DTrue"), &["eu"]).await;
    let mut all = front.watch(&format!("{MEMBERS}?{STREAMING_LIST}")).await;
    all.expect(&["ADDED eu", "BOOKMARK"]).await;
    let mut labelled = front.follow(&format!("{MEMBERS}?labelSelector=tier")).await;

    fleet.registry.insert(eu.0.member("eu").labels([("tier", "gold")]));
    let changed = version(&all.expect(&["MODIFIED eu"]).await[0]);
    labelled.expect(&["ADDED eu"]).await;
    fleet.registry.remove("eu");
    labelled.expect(&["DELETED eu"]).await;
    fleet.registry.insert(Fake::default().0.member("us"));
    let mut resumed = front.watch(&format!("{MEMBERS}?watch=1&resourceVersion={changed}")).await;
    resumed.expect(&["DELETED eu", "ADDED us"]).await;
    front.watch(&format!("{MEMBERS}?watch=1&resourceVersion=7")).await.expect_expiry().await;
}

#[tokio::test(start_paused = true)]
async fn a_member_is_not_called_absent_while_a_source_cannot_be_read() {
    let (fleet, _fakes) = Fleet::of_fakes(["eu"]);
    let front = Front::ready(fleet.gateway()).await;
    front.get(&format!("{MEMBERS}/us")).await.assert_refused(404, "not found");
    fleet.registry.source("hub").set_problems(vec![Error::new(Reason::Forbidden, "no right")]);
    front.get(&format!("{MEMBERS}/us")).await.assert_refused(503, "not all known");
    front.get(&format!("/qualified{MEMBERS}")).await.assert_refused(503, "not all known");
    front.get(MEMBERS).await.assert_warns("not all known");
}
