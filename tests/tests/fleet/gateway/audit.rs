//! What the gateway reports of each request.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testkit::scripted::Server;
use tokio::time::sleep;

use super::{
    fleets::Fleet,
    front::{Front, TOKEN, idle},
};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Value>>>);

impl Log {
    /// The members `eu` and `us`, of which the first has the ConfigMap `a`.
    async fn start(hub: Option<kube::Client>) -> (Self, Front) {
        let ((fleet, [eu, _]), log) = (Fleet::of_fakes(["eu", "us"]), Self::default());
        eu.put("a", "a value").await;
        let lines = log.clone();
        let builder = fleet.gateway().audit(move |event| lines.0.lock().push(json!(event)));
        (log, Front::ready(hub.into_iter().fold(builder, |builder, hub| builder.hub(hub))).await)
    }

    /// The one line since the last call.
    #[track_caller]
    fn line(&self) -> Value {
        let [line] = <[_; 1]>::try_from(std::mem::take(&mut *self.0.lock())).unwrap();
        line
    }

    #[track_caller]
    fn assert_line(&self, expected: Value) {
        let line = self.line();
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(line[key], *value, "{key} in {line}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_says_who_asked_for_what_and_holds_nothing_else() {
    let (log, front) = Log::start(None).await;
    front.get(&format!("/qualified{MAPS}/a@eu?access_token={TOKEN}")).await;
    let mut line = log.line();
    line["time"].take().as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap();
    let expected = json!({
        "time": null, "user": "fleetwatch", "verb": "get", "view": "qualified", "members": ["eu"],
        "resource": "configmaps", "namespace": "default", "name": "a", "status": 200, "duration": 0.0,
    });
    assert_eq!(line, expected);

    front.get("/api/v1/configmaps").await;
    log.assert_line(json!({"verb": "list", "view": "fleet", "members": ["*"], "namespace": null}));
    front.get(&format!("{MAPS}?labelSelector=fleetwatch.dev/cluster+in+(us,eu)")).await;
    log.assert_line(json!({"members": ["eu", "us"]}));
    front.get(&format!("{MAPS}/a@eu")).await;
    log.assert_line(json!({"view": "fleet", "members": ["eu"], "name": "a"}));
    front.get("/clusters/us/apis").await;
    log.assert_line(json!({"verb": "get", "view": "member", "members": ["us"], "resource": null}));
}

#[tokio::test(start_paused = true)]
async fn refusals_are_reported() {
    let (log, front) = Log::start(None).await;
    front.bearing("wrong").get(&format!("{MAPS}/{}", "x".repeat(5000))).await;
    log.assert_line(json!({"user": null, "status": 401, "name": "x".repeat(320)}));
    front.with("impersonate-user", "x").get(MAPS).await;
    log.assert_line(json!({"user": "fleetwatch", "status": 403}));
    front.send("DELETE", &format!("{MAPS}/a"), Vec::new()).await;
    log.assert_line(
        json!({"verb": "delete", "resource": "configmaps", "name": "a", "status": 405}),
    );
    front.get("/apis/apps/v1/namespaces/shop/deployments/web/scale").await;
    log.assert_line(
        json!({"resource": "deployments.apps/scale", "namespace": "shop", "status": 405}),
    );
    front.get(&format!("{MAPS}?labelSelector=(")).await;
    log.assert_line(json!({"verb": "list", "resource": "configmaps", "status": 400}));
    front.get("/nonsense").await;
    log.assert_line(json!({"resource": null, "status": 404}));
}

#[tokio::test(start_paused = true)]
async fn a_watch_and_a_request_that_is_given_up_are_reported_at_their_end() {
    let (client, mut hub) = Server::start();
    let (log, front) = Log::start(Some(client)).await;
    let watch = front.watch(&format!("{MAPS}?watch=1")).await;
    sleep(Duration::from_secs(7)).await;
    drop(watch);
    idle().await;
    log.assert_line(json!({"verb": "watch", "status": 200, "duration": 7.0}));

    let stranger = front.bearing("a stranger's");
    let _unanswered = tokio::select! {
        review = hub.next() => review,
        () = stranger.get(MAPS).map(drop) => unreachable!("the hub has not answered"),
    };
    log.assert_line(json!({"user": null, "verb": "list", "status": 499}));
}
