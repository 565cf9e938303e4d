//! The status page, in a real browser.

use axum::{Json, Router};
use http::StatusCode;
use serde_json::json;
use testkit::{Kubeconfig, Port};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{browser::Browser, members::Members, program::Program, server::Server};

const MARKUP: &str = "</p><img src=x onerror=document.title='taken'><script>alert(1)</script>";

async fn clusters(browser: &Browser) -> serde_json::Value {
    let names = "[...document.querySelectorAll('tbody th')].map(th => th.firstChild.data)";
    browser.evaluate(names).await
}

#[tokio::test]
async fn the_grid_is_live_puts_trouble_first_and_keeps_text_as_text() {
    let members = Members::new().await;
    let (relay, kubeconfig) = members.us.relay();
    members.join("us-east", &kubeconfig);
    let server = Server::ready(members.serve("pods,deploy")).await;
    let browser = Browser::open(server.admin).await;
    browser.shows("#summary", "2 synced").await;
    assert_eq!(browser.texts("thead th").await, ["Cluster", "deployments.apps", "pods"]);
    assert_eq!(clusters(&browser).await, json!(["eu", "us-east"]));

    members.us.apply(members.namespace.pod("web", json!({}))).await;
    browser.shows("td.synced span", "1").await;
    relay.refuse();
    browser.shows(".causes", "Unreachable").await;
    browser.shows("td.stale", "Stale1").await;
    assert_eq!(clusters(&browser).await, json!(["us-east", "eu"]));

    // No real server can be made to answer with markup.
    let mut status = testkit::scripted::status(500, "InternalError");
    status["message"] = MARKUP.into();
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let app =
        Router::new().fallback(async move || (StatusCode::INTERNAL_SERVER_ERROR, Json(status)));
    let _mock = AbortOnDropHandle::new(tokio::spawn(axum::serve(socket, app).into_future()));
    members.join("zz", &Kubeconfig::new("zz", &url));
    browser.shows(".causes", MARKUP).await;
    assert_eq!(browser.texts("main img, main script").await, [""; 0]);
    assert_eq!(clusters(&browser).await, json!(["zz", "us-east", "eu"]));
    assert_eq!(browser.texts("thead th").await.len(), 3);

    browser.type_into("#filter", "stale UNREACH").await;
    assert_eq!(clusters(&browser).await, json!(["us-east"]));

    for (scheme, colour) in [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.call("Emulation.setEmulatedMedia", features).await;
        assert_eq!(
            browser.evaluate("getComputedStyle(document.body).backgroundColor").await,
            colour
        );
    }
    let fetched = "[...new Set(performance.getEntriesByType('resource').map(e => e.name))]";
    assert_eq!(browser.evaluate(fetched).await, json!([format!("http://{}/status", server.admin)]));

    drop(server);
    browser.shows(".offline #banner", "does not answer").await;
}

#[tokio::test]
async fn any_of_a_thousand_clusters_can_be_found() {
    let (members, closed) = (Members::new().await, Port::reserve().unwrap());
    let url = format!("http://{}", closed.address());
    let dead: Vec<_> = (1..=998).map(|n| Kubeconfig::new(&n.to_string(), &url)).collect();
    members.directory.write("edge.yaml", Kubeconfig::merge(&dead)).unwrap();
    let server = Server::ready(members.serve("cm,pods,deploy")).await;
    let browser = Browser::open(server.admin).await;
    browser.shows("#summary", "998 unavailable").await;
    assert_eq!(browser.texts("#shown").await, ["Showing 200 of 1,000 clusters"]);
    assert_eq!(clusters(&browser).await[9], "edge.10");

    browser
        .evaluate("for (const more = document.querySelector('#more'); !more.hidden;) more.click()")
        .await;
    let all = clusters(&browser).await;
    assert_eq!((&all[997], &all[999]), (&json!("edge.998"), &json!("us-east")));
    browser.type_into("#filter", "edge.987").await;
    assert_eq!(clusters(&browser).await, json!(["edge.987"]));
    assert_eq!(browser.evaluate("location.search").await, "?filter=edge.987");
}

#[tokio::test]
async fn a_hub_that_is_down_is_the_headline_until_it_is_back() {
    let (hub, files) = (testkit::local(testkit::HUB).await, testkit::Scratch::new().unwrap());
    for crd in fleetwatch_hub::crds() {
        hub.wait_for_crd(&hub.apply(crd).await).await;
    }
    let (relay, kubeconfig) = hub.relay();
    relay.refuse();
    let run = Program::new(["run", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
    let run = run.flag("--hub-kubeconfig", files.write("hub", kubeconfig.text()).unwrap());
    let server = Server::listening(run).await;
    let browser = Browser::open(server.admin).await;
    browser.shows("#hub h2", "The hub is down").await;
    browser.shows("#hub", "Unreachable").await;
    browser.shows("#empty", "members are not known").await;
    assert_eq!(browser.evaluate("document.title").await, "Hub down – Fleetwatch");
    assert_eq!(server.metric("fleetwatch_hub_ready").await, Some(0));

    relay.pass();
    browser.shows("#empty", "no members yet").await;
    assert_eq!(browser.evaluate("document.querySelector('#hub').hidden").await, true);
    assert_eq!(server.metric("fleetwatch_hub_ready").await, Some(1));
}
