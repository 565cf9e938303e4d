//! MemberClusters and their Secrets.

use serde_json::{Value, json};
use testkit::{
    ControlPlane, Kubeconfig, PAGED, Port, Rule, STREAMING, eventually, eventually_eq, local,
};

use super::fixture::{Hub, lists, member, secret, target};
use crate::program::Program;

fn plugin(command: &str, argument: &str) -> Value {
    let version = "client.authentication.k8s.io/v1";
    json!({"exec": {"apiVersion": version, "command": command, "args": [argument], "interactiveMode": "Never"}})
}

#[tokio::test]
async fn each_failure_of_a_member_has_its_own_reason_and_affects_no_other() {
    let (hub, remote) = (Hub(ControlPlane::start().await), local(PAGED).await);
    let early = Program::new(["run", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
    let early = early.flag("--hub-kubeconfig", hub.kubeconfig_path()).output().await;
    early.exited(1).said("cluster-manager crds | kubectl apply -f -");
    hub.install().await;

    let (seat, shop, good) = (hub.seat().await, remote.namespace().await, remote.kubeconfig());
    remote.apply(shop.config_map("mode", "on")).await;
    let credential = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
        "status": {"token": good.token()},
    });
    let credential = seat.files.write("credential", credential.to_string()).unwrap();
    let (credential, marker) = (credential.to_str().unwrap(), seat.files.path().join("ran"));
    let allowed = json!({"command": "cat", "args": [credential], "servers": [good.server()]});
    let policy = seat.files.write("policy", json!({"plugins": [allowed]}).to_string()).unwrap();
    let elsewhere = hub.namespace().await;
    let _grant = seat.user.grant(Rule::read("", "secrets").within(&elsewhere)).await;
    let program =
        seat.program().args(["--source=secret", "--source=member-cluster", "--source=cluster-api"]);
    let running =
        program.flag("--source-namespace", elsewhere.name()).flag("--exec-policy", policy).spawn();

    let closed = Port::reserve().unwrap();
    let (toucher, cat) = (plugin("touch", marker.to_str().unwrap()), plugin("cat", credential));
    let with_user = |user| good.with_user(user).text();
    let diverted = good.via(closed.address()).with_user(cat.clone()).text();
    let broken = [
        ("malformed", "clusters: [".to_owned(), "InvalidKubeconfig", "fleetwatch-system/malformed"),
        ("file", with_user(json!({"tokenFile": credential})), "InvalidKubeconfig", "tokenFile"),
        ("unlisted", with_user(toucher), "InvalidKubeconfig", "--exec-policy"),
        ("diverted", diverted, "InvalidKubeconfig", "servers do not include"),
        ("refused", good.with_token("wrong-token").text(), "Unauthorized", "renew"),
        ("unreachable", good.via(closed.address()).text(), "Unreachable", "check that"),
    ];
    for (name, kubeconfig, ..) in &broken {
        hub.apply(secret(name, kubeconfig)).await;
        hub.declare(name).await;
    }
    hub.declare("missing").await;
    hub.join("good", good).await;
    hub.join("plugin", &good.with_user(cat)).await;

    // With nothing to watch a member is ready, but a wait for Synced must not end.
    hub.reaches(&member("good"), "Ready", "Ready").await;
    hub.reaches(&member("good"), "Synced", "NoResources").await;
    hub.watch_settings(&shop).await;
    let wait = "wait membercluster/good membercluster/plugin --for=condition=Synced --timeout=2m";
    hub.kubectl().run(wait.split(' ')).await;
    let status = hub.status(&member("good")).await;
    let system = remote.get("/api/v1/namespaces/kube-system").await;
    assert_eq!(status["clusterID"], system["metadata"]["uid"]);
    assert_eq!(status["kubernetesVersion"], remote.get("/version").await["gitVersion"]);
    assert_eq!(status["resources"], json!([{"resource": "configmaps", "state": "Synced"}]));
    seat.serves("configmaps", &["good/mode", "plugin/mode"]).await;

    let missing = ("missing", String::new(), "SecretNotFound", "create it");
    for (name, _, reason, advice) in broken.iter().chain([&missing]) {
        let message = hub.reaches(&member(name), "Ready", reason).await;
        assert!(message.contains(advice), "{name}: {message}");
        hub.reaches(&member(name), "Synced", reason).await;
        let state = || async { hub.status(&member(name)).await["resources"][0]["state"].take() };
        eventually_eq("a cache without data", "Unavailable", state).await;
    }
    assert!(!marker.exists());
    let counts = || async {
        let status = hub.status(&target("settings")).await;
        json!([status["matchedClusters"], status["syncedClusters"]])
    };
    eventually_eq("the target's counts", json!([9, 2]), counts).await;
    let table = hub.kubectl().run(["get", "memberclusters", "refused", "--no-headers"]).await;
    let row: Vec<_> = table.split_whitespace().take(4).collect();
    assert_eq!(row, ["refused", "False", "False", "Unauthorized"]);

    // The members that fail keep being tried, and still nothing is written.
    hub.idles(&seat).await;
    let writes = hub.writes(&seat);
    remote.apply(shop.config_map("mode", "off")).await;
    hub.idles(&seat).await;
    assert_eq!(hub.writes(&seat), writes);

    hub.apply(secret("missing", &good.text())).await;
    hub.synced(&member("missing")).await;
    hub.patch(&member("missing"), json!({"spec": {"kubeconfigSecretRef": {"key": "k"}}})).await;
    let message = hub.reaches(&member("missing"), "Ready", "SecretNotFound").await;
    assert!(message.contains(r#"no key "k""#), "{message}");
    let history = ["Warning SecretNotFound", "Normal Ready", "Warning SecretNotFound"];
    eventually_eq("an Event for each change", history, || hub.events("missing")).await;

    // An earlier source takes the name, and the MemberCluster says so.
    let mut rival = secret("missing", &good.text());
    rival["metadata"]["namespace"] = elsewhere.name().into();
    rival["metadata"]["labels"] = json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"});
    hub.apply(&rival).await;
    let message = hub.reaches(&member("missing"), "Ready", "Conflict").await;
    assert!(message.contains(&format!("Secret {elsewhere}/missing")), "{message}");
    hub.delete(&rival).await;
    hub.reaches(&member("missing"), "Ready", "SecretNotFound").await;

    let shown = hub.kubectl().run(["get", "fleetwatch,events", "-oyaml"]).await;
    let logged = running.terminate().await.exited(0).stderr;
    let absent = logged.lines().filter(|line| line.contains("clusters.cluster.x-k8s.io"));
    // On a busy machine the hub's discovery may time out first, which is a warning of its own.
    let absent = absent.filter(|line| !line.contains("did not answer"));
    assert_eq!(absent.count(), 1, "an inventory that is not installed is one warning: {logged}");
    for token in [good.token().unwrap(), "wrong-token"] {
        assert!(!shown.contains(token) && !logged.contains(token));
    }
}

#[tokio::test]
async fn changes_to_a_member_and_its_secret_take_effect_under_an_open_watch() {
    let (hub, remote) = (Hub::start().await, local(STREAMING).await);
    let (seat, shop) = (hub.seat().await, remote.namespace().await);
    let (old, new) = (remote.user().await, remote.user().await);
    let rule = || Rule::read("", "configmaps").within(&shop);
    let _grants = (old.grant(rule()).await, new.grant(rule()).await);
    let requests =
        |user: &testkit::User| remote.requests().user(user.name()).resource("configmaps");
    remote.apply(shop.config_map("mode", "1")).await;
    let _running = seat.lead().await;

    let europe = json!({"matchLabels": {"region": "eu"}});
    let spec = json!({"clusterSelector": europe, "resources": [{"resource": "configmaps"}]});
    hub.watch("settings", spec).await;
    hub.join("eu-1", old.kubeconfig()).await;
    hub.reaches(&target("settings"), "Synced", "NoClusters").await;
    hub.patch(&member("eu-1"), json!({"metadata": {"labels": {"region": "eu"}}})).await;
    hub.reaches(&member("eu-1"), "Synced", "Forbidden").await;
    assert!(hub.reaches(&target("settings"), "Synced", "Forbidden").await.contains("eu-1"));
    hub.patch(&member("eu-1"), json!({"spec": {"namespaces": [shop.name()]}})).await;
    hub.synced(&member("eu-1")).await;
    hub.synced(&target("settings")).await;
    let mut reader = seat.reader();
    reader.hears("ADDED mode=1").await;

    // New credentials resume the watch where the old ones were.
    let contexts = [&new.kubeconfig().named("new"), &old.kubeconfig().with_token("x").named("bad")];
    hub.apply(secret("eu-1", &Kubeconfig::merge(contexts))).await;
    remote.apply(shop.config_map("mode", "2")).await;
    let open = || async { (requests(&old).open(), requests(&new).open()) };
    eventually_eq("the watch to move to the new user", (0, 1), open).await;
    remote.apply(shop.config_map("mode", "3")).await;
    reader.hears("MODIFIED mode=2").await;
    reader.hears("MODIFIED mode=3").await;
    assert_eq!(lists(&requests(&new)), 0);
    assert_eq!(hub.events("eu-1").await, ["Normal Ready"]);

    // Broken ones leave the data in place.
    hub.patch(&member("eu-1"), json!({"spec": {"context": "bad"}})).await;
    hub.reaches(&member("eu-1"), "Ready", "Unauthorized").await;
    let state = || async { hub.status(&member("eu-1")).await["resources"][0]["state"].take() };
    eventually_eq("a stale cache", "Stale", state).await;
    remote.apply(shop.config_map("mode", "4")).await;
    hub.patch(&member("eu-1"), json!({"spec": {"context": null}})).await;
    reader.hears("MODIFIED mode=4").await;

    // The hub decides who else may read the fleet.
    let visitor = hub.user().await;
    let token = format!("--token={}", visitor.token());
    let visit = || async { seat.gateway().output(["get", "configmaps", "-A", &token]).await };
    assert!(visit().await.stderr.contains("Forbidden"));
    let _proxy = visitor.grant(Rule::new(&["get"], "fleetwatch.dev", "memberclusters/proxy")).await;
    let _read = visitor.grant(Rule::read("read.fleetwatch.dev", "configmaps")).await;
    eventually("the visitor's access", visit, |output| output.stdout.contains("mode")).await;

    // Another member keeps the resource served, and so the watch open.
    hub.join("eu-2", remote.kubeconfig()).await;
    let empty = json!({"metadata": {"labels": {"region": "eu"}}, "spec": {"namespaces": ["none"]}});
    hub.patch(&member("eu-2"), empty).await;
    hub.synced(&member("eu-2")).await;
    for (region, event) in [("us", "DELETED mode=4"), ("eu", "ADDED mode=4")] {
        hub.patch(&member("eu-1"), json!({"metadata": {"labels": {"region": region}}})).await;
        reader.hears(event).await;
    }
    hub.delete(&member("eu-1")).await;
    assert_eq!(hub.fetch(&member("eu-1")).await, None);
    reader.hears("DELETED mode=4").await;
    eventually_eq("the watch to end", (0, 0), open).await;
}
