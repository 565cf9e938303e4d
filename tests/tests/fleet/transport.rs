//! Sockets: HTTP/2 and HTTP/1.1, dead links, proxies, and what their failures say.

pub(crate) mod front;
pub(crate) mod proxy;
mod stop;

use std::time::Duration;

use fleetwatch::{CacheState, ClusterRegistry, Error, Member, Reason};
use fleetwatch_tests::{connection, quick};
use futures::{Stream, StreamExt, TryStreamExt, future::try_join_all};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    core::v1::ConfigMap,
};
use kube::{Api, Client, ResourceExt, api::WatchEvent};
use serde_json::json;
use testkit::{Authority, Kubeconfig, PAGED, Port, Relay, eventually_eq, local, within};

use self::{
    front::{Front, acceptor},
    proxy::{Proxy, URL_LOGIN},
};
use crate::witness::{Witness, reaches};

/// Who the server takes `client` for. An answer other than 401 or success is a panic.
pub(crate) async fn whoami(client: &Client) -> Result<UserInfo, Error> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    match within("an answer", reviews.create(&Default::default(), &Default::default())).await {
        Ok(review) => Ok(review.status.and_then(|status| status.user_info).expect("a user")),
        Err(kube::Error::Service(error)) => {
            Err(*error.downcast().expect("one of Fleetwatch's errors"))
        }
        Err(kube::Error::Api(status)) if status.code == 401 => {
            Err(Error::new(Reason::Unauthorized, "401"))
        }
        Err(error) => panic!("an unexpected answer: {error}"),
    }
}

pub(crate) async fn username(client: &Client) -> Result<String, Error> {
    whoami(client).await.map(|user| user.username.unwrap_or_default())
}

pub(crate) async fn failure(kubeconfig: &Kubeconfig) -> Error {
    whoami(&connection(kubeconfig).client()).await.expect_err("a failure")
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, reason: Reason, words: &str) {
    assert!(
        error.reason() == reason && error.message().contains(words),
        "{error:?} is not {reason}: {words}"
    );
}

/// Opens a watch that yields the names of new ConfigMaps.
async fn watch(
    client: &Client,
    namespace: &str,
) -> kube::Result<impl Stream<Item = kube::Result<String>> + Unpin + use<>> {
    let params = kube::api::WatchParams::default().fields("metadata.name!=kube-root-ca.crt");
    let events =
        Api::<ConfigMap>::namespaced(client.clone(), namespace).watch(&params, "0").await?;
    let name = async |event| match event {
        WatchEvent::Added(object) => Ok(Some(ConfigMap::name_any(&object))),
        _ => Ok(None),
    };
    Ok(Box::pin(events.try_filter_map(name)))
}

#[tokio::test]
async fn requests_that_start_together_share_one_connection_which_closes_with_its_last_user() {
    let cluster = local(PAGED).await;
    let ((relay, kubeconfig), namespace) = (cluster.relay(), cluster.namespace().await);
    let client = connection(&kubeconfig).client();
    let mut watches = try_join_all((0..20).map(|_| watch(&client, &namespace))).await.unwrap();
    try_join_all((0..20).map(|_| whoami(&client))).await.unwrap();
    assert_eq!(relay.total(), 1);

    drop(client);
    cluster.apply(namespace.config_map("late", "")).await;
    for watch in &mut watches {
        assert_eq!(within("the event", watch.next()).await.unwrap().unwrap(), "late");
    }
    drop(watches);
    eventually_eq("the connection to close", 0, || async { relay.open() }).await;
}

#[tokio::test]
async fn watches_past_the_servers_stream_limit_get_another_connection() {
    let cluster = local(PAGED).await;
    let ((relay, kubeconfig), namespace) = (cluster.relay(), cluster.namespace().await);
    let client = connection(&kubeconfig).client();
    let opening = try_join_all((0..130).map(|_| watch(&client, &namespace)));
    let _watches = within("every watch to open", opening).await.unwrap();
    whoami(&client).await.unwrap();
    assert_eq!(relay.total(), 2);
}

#[tokio::test]
async fn a_server_without_http2_gets_a_connection_for_each_watch_and_reuses_the_rest() {
    let cluster = local(PAGED).await;
    for protocols in [&["http/1.1"][..], &[]] {
        let namespace = cluster.namespace().await;
        let (front, kubeconfig) = Front::gateway(cluster.kubeconfig(), protocols, "").await;
        let relay = Relay::start(front.address);
        let client = connection(&kubeconfig.via(relay.address())).client();
        let mut watches = try_join_all((0..3).map(|_| watch(&client, &namespace))).await.unwrap();
        for _ in 0..10 {
            assert_eq!(username(&client).await.unwrap(), "admin");
        }
        assert_eq!(relay.total(), 4);

        cluster.apply(namespace.config_map("a", "")).await;
        for watch in &mut watches {
            assert_eq!(within("the event", watch.next()).await.unwrap().unwrap(), "a");
        }
        drop((client, watches));
        eventually_eq("the connections to close", 0, || async { relay.open() }).await;
    }
}

#[tokio::test]
async fn a_request_that_names_its_own_user_gets_nothing_of_the_kubeconfigs() {
    let cluster = local(PAGED).await;
    let (admin, user) = (cluster.kubeconfig(), cluster.user().await);
    let masked = admin
        .with_user(json!({"token": admin.token(), "as": "ann", "as-groups": ["system:masters"]}));
    for (kubeconfig, header, value) in [
        (admin, "authorization", format!("Bearer {}", user.token())),
        (&masked, "impersonate-user", "bob".to_owned()),
    ] {
        let client = connection(kubeconfig).client();
        let secrets = || http::Request::get("/api/v1/namespaces/default/secrets");
        client.request_text(secrets().body(Vec::new()).unwrap()).await.unwrap();
        let own = secrets().header(header, value).body(Vec::new()).unwrap();
        let error = client.request_text(own).await.unwrap_err();
        assert!(matches!(&error, kube::Error::Api(status) if status.code == 403), "{error}");
    }
}

#[tokio::test]
async fn a_client_outlives_refused_and_reset_connections() {
    let (relay, kubeconfig) = local(PAGED).await.relay();
    let client = connection(&kubeconfig).client();
    for fault in [Relay::refuse, Relay::reset] {
        whoami(&client).await.unwrap();
        fault(&relay);
        assert_says(&whoami(&client).await.unwrap_err(), Reason::Unreachable, kubeconfig.server());
        relay.pass();
    }
    whoami(&client).await.unwrap();
}

#[tokio::test]
async fn a_failure_to_connect_names_its_remedy() {
    let admin = local(PAGED).await.kubeconfig().clone();
    let other_ca = admin.with_ca(&Authority::generate().pem());
    assert_says(&failure(&other_ca).await, Reason::Unreachable, "certificate-authority");
    let other_name = admin.with_cluster_field("tls-server-name", "elsewhere.test");
    assert_says(&failure(&other_name).await, Reason::Unreachable, "set tls-server-name");
    let closed = Port::reserve().unwrap();
    assert_says(&failure(&admin.via(closed.address())).await, Reason::Unreachable, "refused");
}

#[tokio::test]
async fn http_https_and_socks_proxies_carry_requests_and_check_passwords() {
    let cluster = local(PAGED).await;
    // Nothing listens here, so only a request through the proxy can succeed.
    let hidden = Port::reserve().unwrap();
    let authority = Authority::generate();
    let both = cluster.kubeconfig().ca().unwrap() + &authority.pem();
    let kubeconfig = cluster.kubeconfig().via(hidden.address()).with_ca(&both);
    for scheme in ["http", "https", "socks5"] {
        let tls = (scheme == "https").then(|| acceptor(&authority.server(&["127.0.0.1"]), &[]));
        let proxy = Proxy::start(cluster.address(), tls).await;
        let through = |login| {
            kubeconfig
                .with_cluster_field("proxy-url", format!("{scheme}://{login}@{}", proxy.address))
        };
        assert_eq!(username(&connection(&through(URL_LOGIN)).client()).await.unwrap(), "admin");
        assert_eq!(*proxy.targets.lock(), [hidden.address().to_string()]);

        let error = failure(&through("ann:wrong-password")).await;
        assert_says(
            &error,
            Reason::Unreachable,
            &format!("through the proxy {scheme}://{}", proxy.address),
        );
        assert!(!error.message().contains("wrong-password"), "{error}");
    }
}

fn impatient(kubeconfig: &Kubeconfig) -> ClusterRegistry {
    let (interval, timeout) = (Duration::from_millis(200), Duration::from_secs(2));
    let registry = ClusterRegistry::new(
        quick().ping_interval(interval).ping_timeout(timeout).connect_timeout(timeout),
    );
    registry.insert(Member::new("eu", connection(kubeconfig)));
    registry
}

#[tokio::test]
async fn pings_end_a_watch_on_a_swallowed_connection() {
    let cluster = local(PAGED).await;
    let ((relay, kubeconfig), namespace) = (cluster.relay(), cluster.namespace().await);
    let registry = impatient(&kubeconfig);
    // It is not an informer's, so nothing but the transport can end it.
    let mut watch = watch(&registry.get("eu").unwrap().client(), &namespace).await.unwrap();
    relay.swallow_open();
    let error = within("the watch to end", watch.next()).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("did not answer a ping"), "{error}");
}

#[tokio::test]
async fn an_informer_notices_a_swallowed_link_and_catches_up_with_or_without_http2() {
    let cluster = local(PAGED).await;
    for protocol in ["h2", "http/1.1"] {
        let namespace = cluster.namespace().await;
        let (front, kubeconfig) = Front::gateway(cluster.kubeconfig(), &[protocol], "").await;
        let relay = Relay::start(front.address);
        let mut witness =
            Witness::new(&impatient(&kubeconfig.via(relay.address())), &cluster, &namespace).await;
        // Here new connections work, as after a NAT has forgotten the old ones.
        relay.swallow_open();
        witness.hears_a_write().await;
        reaches(&witness.informer, "eu", CacheState::Synced).await;

        relay.swallow();
        let error = reaches(&witness.informer, "eu", CacheState::Stale).await.unwrap();
        assert_eq!(error.reason(), Reason::Unreachable, "{protocol}");
        relay.pass();
        witness.hears_a_write().await;
    }
}
