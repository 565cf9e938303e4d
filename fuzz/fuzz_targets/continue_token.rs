#![no_main]

use std::sync::LazyLock;

use fleetwatch::{
    ClusterRegistry, FakeCluster, Federation, Watch,
    k8s_openapi::{List, api::core::v1::Namespace},
};
use fleetwatch_gateway::Gateway;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;

/// Two members with two namespaces each, and the start of a real token. Time stands still.
static SERVED: LazyLock<(Runtime, Gateway, String)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (gateway, snapshot) = runtime.block_on(async {
        let registry = ClusterRegistry::default();
        ["a", "b"].into_iter().for_each(|name| registry.insert(FakeCluster::new().member(name)));
        let informer = Federation::new(registry.clone()).informer(Watch::of::<Namespace>());
        let gateway = Gateway::builder(&registry, informer).token("token").start();
        gateway.wait_ready().await;
        let token = page(&gateway, b"").await.unwrap().metadata.continue_.unwrap();
        (gateway, token.split_once('-').unwrap().0.to_owned())
    });
    (runtime, gateway, snapshot)
});

async fn page(gateway: &Gateway, token: &[u8]) -> Result<List<Namespace>, StatusCode> {
    let token: String = form_urlencoded::byte_serialize(token).collect();
    let request = Request::get(format!("/api/v1/namespaces?limit=1&continue={token}"));
    let request = request.header("authorization", "Bearer token").body(String::new()).unwrap();
    let (head, body) = gateway.clone().oneshot(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    head.status.is_success().then(|| serde_json::from_slice(&body).unwrap()).ok_or(head.status)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (runtime, gateway, snapshot) = &*SERVED;
    // A fuzzer would never guess the snapshot, and so never reach the cursor behind it.
    for token in [input, &[snapshot.as_bytes(), b"-", input].concat()] {
        match runtime.block_on(page(gateway, token)) {
            Ok(page) => assert!(page.items.len() <= 1),
            Err(status) => assert!(matches!(status.as_u16(), 400 | 410), "{status}"),
        }
    }
});
