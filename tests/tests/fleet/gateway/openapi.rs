//! OpenAPI, from real members.

use fleetwatch::{Connection, Error, Member, Reason};

use super::{fleets::Pair, front::Front, listener::Listener};

#[tokio::test]
async fn kubectl_explains_as_a_member_does_though_another_is_down() {
    let pair = Pair::new().await;
    let fleet = pair.fleet(&["pods", "deploy"]);
    let down = Connection::unusable(Error::new(Reason::Unreachable, "it is down"));
    fleet.registry.insert(Member::new("a-first", down));
    let front = Front::ready(fleet.gateway()).await;
    let listener = Listener::start(&front).await;
    for args in [&["pods.spec.nodeName"][..], &["deploy.spec", "--output=plaintext-openapiv2"]] {
        let args = || ["explain"].iter().chain(args);
        let expected = pair.eu.kubectl().run(args()).await;
        for view in ["", "/clusters/us"] {
            assert_eq!(listener.kubectl(view).run(args()).await, expected, "{view}");
        }
    }

    let document = front.get("/openapi/v3/apis/apps/v1").await;
    assert!(document.json["components"]["schemas"]["io.k8s.api.apps.v1.Deployment"].is_object());
    let again = front.with("if-none-match", document.headers["etag"].to_str().unwrap());
    assert_eq!(again.code("/openapi/v3/apis/apps/v1").await, 304);
    assert_eq!(front.code("/openapi/v3/apis/batch/v1").await, 404);
    assert_eq!(front.code("/openapi/v3/apis/../..").await, 404);
    front.get("/clusters/a-first/openapi/v2").await.assert_refused(503, "it is down");
}
