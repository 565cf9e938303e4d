//! kube's own watcher behind a load balancer, which checks everything that it hears.

use std::{collections::BTreeMap, mem, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use http::{Request, header::AUTHORIZATION};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    client::Body,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;
use tower::{BoxError, service_fn};

use super::{Shared, TOKEN};

pub(super) struct Informer(JoinHandle<Seen>, CancellationToken);

#[derive(Default)]
pub(super) struct Seen {
    pub(super) objects: BTreeMap<String, u64>,
    pub(super) lists: usize,
    listed: BTreeMap<String, u64>,
}

/// It stays with one replica for as long as that answers.
#[derive(Default)]
struct Balancer {
    connection: Option<Client>,
    /// Whether it has changed replicas since the last list, at a time when they could differ.
    may_go_back: bool,
}

impl Informer {
    pub(super) fn start(shared: &Arc<Mutex<Shared>>, streams: bool) -> Self {
        let (shared, balancer, stop) =
            (Arc::clone(shared), Arc::default(), CancellationToken::new());
        let config = watcher::Config::default().page_size(5);
        let config = if streams { config.streaming_lists() } else { config };
        let events = watcher::watcher(Api::all(client(&shared, &balancer)), config);
        let events = events.take_until(stop.clone().cancelled_owned());
        let task = tokio::spawn(async move {
            let (mut events, mut seen) = (pin!(events), Seen::default());
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => {
                        seen.take(event, &shared.lock().truth, &mut balancer.lock().may_go_back)
                    }
                    Err(_) => sleep(Duration::from_millis(500)).await,
                }
            }
            seen
        });
        Self(task, stop)
    }

    pub(super) async fn finish(self) -> Seen {
        self.1.cancel();
        self.0.await.unwrap()
    }
}

fn client(shared: &Arc<Mutex<Shared>>, balancer: &Arc<Mutex<Balancer>>) -> Client {
    let (shared, balancer) = (Arc::clone(shared), Arc::clone(balancer));
    let send = move |mut request: Request<Body>| {
        *request.uri_mut() = format!("/qualified{}", request.uri()).parse().unwrap();
        request.headers_mut().insert(AUTHORIZATION, format!("Bearer {TOKEN}").parse().unwrap());
        let (connection, balancer) =
            (balancer.lock().connect(&shared.lock()), Arc::clone(&balancer));
        async move {
            let response = connection.ok_or("no replica is running")?.send(request).await;
            Ok::<_, BoxError>(response.inspect_err(|_| balancer.lock().connection = None)?)
        }
    };
    Client::new(service_fn(send), "default")
}

impl Balancer {
    fn connect(&mut self, shared: &Shared) -> Option<Client> {
        if self.connection.is_none() {
            let replica = fastrand::choice(shared.replicas.values())?;
            self.connection =
                Some(replica.process.around(Client::new(replica.gateway.clone(), "default")));
            self.may_go_back |= shared.is_uneven();
        }
        self.connection.clone()
    }
}

impl Seen {
    fn take(
        &mut self,
        event: Event<ConfigMap>,
        truth: &BTreeMap<String, u64>,
        may_go_back: &mut bool,
    ) {
        let entry =
            |map: ConfigMap| (map.name_any(), map.data.unwrap()["value"].parse::<u64>().unwrap());
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(map) => {
                let (key, value) = entry(map);
                assert_eq!(self.listed.insert(key.clone(), value), None, "{key} is listed twice");
            }
            Event::InitDone => {
                let before = mem::replace(&mut self.objects, mem::take(&mut self.listed));
                self.lists += 1;
                for (key, old) in before.iter().filter(|_| !*may_go_back) {
                    match self.objects.get(key) {
                        Some(new) => assert!(new >= old, "{key} has gone back from {old} to {new}"),
                        None => assert!(!truth.contains_key(key), "a list lacks {key}"),
                    }
                }
                *may_go_back = false;
            }
            Event::Apply(map) => {
                let (key, value) = entry(map);
                let old = self.objects.insert(key.clone(), value);
                assert!(old <= Some(value), "{key} has gone back from {old:?} to {value}");
            }
            Event::Delete(map) => {
                let key = map.name_any();
                assert!(!truth.contains_key(&key), "{key} has not been deleted");
                assert!(
                    self.objects.remove(&key).is_some(),
                    "{key} is deleted, but was never added"
                );
            }
        }
    }
}
