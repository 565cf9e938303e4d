//! The view in which whatever stays in a namespace stays in a member.

use serde_json::json;
use testkit::{HUB, Rule};

use super::{
    fleets::{Fleet, Pair},
    front::Front,
    listener::Listener,
};

#[tokio::test]
async fn a_workloads_selector_finds_only_its_own_members_objects() {
    let pair = Pair::new().await;
    pair.deploy_web().await;
    let front = Front::ready(pair.fleet(&["deploy", "rs", "pods", "events"]).gateway()).await;
    let listener = Listener::start(&front).await;
    let (kubectl, namespace) = (listener.kubectl("/partitioned"), &pair.namespace);
    for (member, cluster) in [("eu", &pair.eu), ("us", &pair.us)] {
        for command in ["rollout history deploy/web", "get pods -l app=web -oname"] {
            let (there, here) =
                (format!("{command} -n {namespace}"), format!("{command} -n {namespace}@{member}"));
            let expected = cluster.kubectl().run(there.split(' ')).await;
            assert!(expected.contains(&format!("-{member}")), "{expected}");
            assert_eq!(kubectl.run(here.split(' ')).await, expected);
        }
        let shown =
            format!("get deploy web -ojsonpath={{.metadata.namespace}} -n {namespace}@{member}");
        assert_eq!(kubectl.run(shown.split(' ')).await, format!("{namespace}@{member}"));
        let wait = format!(
            "wait deploy -l app=web --for=condition=Available --timeout=1s -n {namespace}@{member}"
        );
        assert_eq!(kubectl.output(wait.split(' ')).await.status.success(), member == "eu");
        let describe = format!("describe deploy web -n {namespace}@{member}");
        let described = kubectl.output(describe.split(' ')).await;
        assert!(
            described.stdout.contains(&format!("web:{member}")) && described.stderr.is_empty(),
            "{described:?}"
        );
    }
    let gone = format!("wait deploy/web --for=delete --timeout=1s -n {namespace}@us");
    assert!(!kubectl.output(gone.split(' ')).await.status.success());
    front.get(&pair.path("/partitioned", "pods")).await.assert_refused(400, "NAMESPACE@CLUSTER");
}

#[tokio::test(start_paused = true)]
async fn objects_outside_namespaces_have_the_member_in_their_name() {
    let (fleet, [eu, _]) = Fleet::of_fakes(["eu", "us"]);
    fleet.cache(["ns".parse().unwrap(), "cm".parse().unwrap()]);
    let front = Front::ready(fleet.gateway()).await;
    let namespaces = "/partitioned/api/v1/namespaces";
    let listed =
        front.get(&format!("{namespaces}?fieldSelector=metadata.name!%3Ddefault@us")).await;
    assert_eq!(listed.names(), ["default@eu", "kube-system@eu", "kube-system@us"]);
    assert_eq!(front.code(&format!("{namespaces}/default@eu")).await, 200);
    front.get(&format!("{namespaces}/default")).await.assert_refused(400, "needs its member");

    let mut watch = front.follow("/partitioned/api/v1/configmaps").await;
    eu.put("a", "1").await;
    assert_eq!(watch.expect(&["ADDED a"]).await[0]["metadata"]["namespace"], "default@eu");
    assert_eq!(front.code(&format!("{namespaces}/default@eu/configmaps/a")).await, 200);
    assert_eq!(front.code(&format!("{namespaces}/default@eu/configmaps/a@eu")).await, 400);
    assert_eq!(front.code(&format!("{namespaces}/default@us/configmaps/a")).await, 404);
    assert_eq!(
        front.code("/partitioned/api/v1/configmaps?fieldSelector=metadata.name%3Da@eu").await,
        400
    );
}

#[tokio::test]
async fn rights_are_those_of_the_member_and_the_namespace_that_it_stands_for() {
    let (hub, (fleet, _)) = (testkit::local(HUB).await, Fleet::of_fakes(["eu", "us"]));
    let user = hub.user().await;
    let _member =
        user.grant(Rule::new(&["get"], "fleetwatch.dev", "memberclusters/proxy").named("eu")).await;
    let _maps = user.grant(Rule::read("read.fleetwatch.dev", "configmaps").within("default")).await;
    let front = Front::ready(fleet.gateway().hub(hub.client())).await.bearing(user.token());
    // Whether another member exists makes no difference to what this user is told.
    let guess = async |name| {
        let answer = front.get(&format!("/api/v1/namespaces/default@eu/configmaps/a@{name}")).await;
        (answer.code, answer.warnings().join(""))
    };
    assert_eq!(guess("us").await, guess("mars").await);
    for view in ["", "/partitioned"] {
        for (namespace, code) in [("default@eu", 200), ("default@us", 403), ("kube-system@eu", 403)]
        {
            let path = format!("{view}/api/v1/namespaces/{namespace}/configmaps");
            assert_eq!(front.code(&path).await, code, "{path}");
            let asked = json!({"verb": "list", "resource": "configmaps", "namespace": namespace});
            let review = json!({"spec": {"resourceAttributes": asked}}).to_string();
            let reviews = format!("{view}/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
            let answer = front.send("POST", &reviews, review.into()).await;
            assert_eq!(answer.json["status"]["allowed"], code == 200, "{namespace}");
        }
    }
}
