//! What becomes of sockets, responses and plugins when their manager ends.

use fleetwatch::{ClusterRegistry, Error, Reason};
use fleetwatch_tests::{manager, member, quick};
use futures::StreamExt;
use http_body_util::BodyExt;
use kube::client::Body;
use testkit::{PAGED, Relay, eventually, eventually_eq, local, within};
use tokio::runtime::{Builder, Handle};

use super::{front::Front, watch};
use crate::plugin::Plugin;

/// Runs `test` on a runtime of its own, which resumes it as soon as it is woken. So a task that
/// has only been told to end is still counted.
async fn alone(test: impl AsyncFnOnce() + Send + 'static) {
    let run = move || {
        let runtime = Builder::new_current_thread().event_interval(1).enable_all().build();
        runtime.expect("a runtime").block_on(test());
    };
    tokio::task::spawn_blocking(run).await.expect("the test passes");
}

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

#[tokio::test]
async fn no_task_or_socket_outlives_a_stop_even_if_a_response_is_held() {
    let cluster = local(PAGED).await;
    for protocol in ["h2", "http/1.1"] {
        let (front, kubeconfig) = Front::gateway(cluster.kubeconfig(), &[protocol], "").await;
        let relay = Relay::start(front.address);
        let kubeconfig = kubeconfig.via(relay.address());
        alone(async move || {
            let manager = manager(&kubeconfig);
            let before = tasks();
            let client = manager.client();
            let of_kube = tasks() - before;
            let request = http::Request::get("/api/v1/namespaces?watch=1").body(Body::empty());
            let response = within("the watch", client.send(request.unwrap())).await.unwrap();

            within("the stop", manager.stop()).await;
            assert_eq!(tasks(), of_kube, "{protocol}");
            eventually_eq("the sockets to close", 0, || async { relay.open() }).await;
            let ended = within("the watch to end", response.into_body().collect()).await;
            let Err(kube::Error::Service(error)) = ended else { panic!("it ended as if whole") };
            assert_eq!(error.downcast::<Error>().unwrap().reason(), Reason::Stopped);
        })
        .await;
    }
}

#[tokio::test]
async fn a_stop_waits_for_the_run_of_a_plugin_to_end() {
    let admin = local(PAGED).await.kubeconfig().clone();
    alone(async move || {
        let (registry, plugin) = (ClusterRegistry::new(quick()), Plugin::running("exec sleep 600"));
        registry.insert(member("eu", &admin.with_user(plugin.user())));
        eventually("the plugin", || async { plugin.runs() }, |runs| *runs > 0).await;
        within("the stop", registry.stop()).await;
        assert_eq!(tasks(), 0);
    })
    .await;
}

#[tokio::test]
async fn a_response_outlives_the_handles_of_its_manager() {
    let cluster = local(PAGED).await;
    let ((relay, kubeconfig), namespace) = (cluster.relay(), cluster.namespace().await);
    let mut watch = watch(&manager(&kubeconfig).client(), &namespace).await.unwrap();
    cluster.apply(namespace.config_map("late", "")).await;
    assert_eq!(within("the event", watch.next()).await.unwrap().unwrap(), "late");
    drop(watch);
    eventually_eq("the connection to close", 0, || async { relay.open() }).await;
}
