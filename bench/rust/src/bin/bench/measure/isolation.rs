//! What one reader of the gateway notices of sick members and of a greedy reader.
//!
//! The gateway runs in this process and is called as a service, since only then can it have a hub
//! that vouches for a second user. Its members are the simulated servers, over TLS.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use bench::protocol::Client::Fleetwatch;
use fleetwatch::{ClusterRegistry, Connection, Federation, Member, Trust, Watch};
use fleetwatch_gateway::{Body, Gateway};
use futures::future::join_all;
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use testkit::{fleet::Fleet, scripted::Server};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tower::ServiceExt;

use super::{
    Scenario,
    changes::{Author, Updates},
};
use crate::{
    Bench,
    data::{Pods, Variety},
    meter::Meter,
    results::Metric,
};

const READER: &str = "reader";
const GREEDY: &str = "greedy";
const PAGE: &str = "/clusters/calm/api/v1/pods?limit=10";
const WATCHES: usize = 200;
const PAUSE: Duration = Duration::from_millis(2);

/// A gateway of the members `calm` and `loud`.
struct Stage {
    registry: ClusterRegistry,
    gateway: Gateway,
    loud: Arc<Fleet>,
    /// This is past the gateway's limits, except in a tiny run.
    most_held: usize,
    _calm: Fleet,
    _hub: Server,
}

pub(super) async fn run(bench: &mut Bench) -> Result<()> {
    let (pods, samples) = (bench.sizes.pods, bench.sizes.gateway_samples);
    let pods = bench.data.pods(Variety::Generated, 1, pods)?;
    for client in bench.turns(&[Fleetwatch]) {
        let (stage, mut author) = (Stage::start(&pods).await?, Author::new(&pods));
        let by_label = |number| format!("labelSelector=node%3Dn{number}");
        let by_label = stage.cpu_per_change(by_label, author.updates(samples)).await?;
        let by_field = |number| format!("fieldSelector=spec.nodeName%3Dn{number}");
        let by_field = stage.cpu_per_change(by_field, author.updates(samples)).await?;

        let quiet = stage.time_requests(samples).await?;
        let mut trouble = stage.make_trouble(author.updates(bench.sizes.updates)).await?;
        let troubled = stage.time_requests(samples).await?;
        ensure!(trouble.try_join_next().is_none(), "the trouble ended before the requests did");
        trouble.shutdown().await;
        stage.registry.stop().await;
        let values = [
            (Metric::QuietMedian, quiet[samples / 2]),
            (Metric::QuietTail, quiet[samples * 99 / 100]),
            (Metric::TroubledMedian, troubled[samples / 2]),
            (Metric::TroubledTail, troubled[samples * 99 / 100]),
            (Metric::LabelWatchesCpu, by_label),
            (Metric::FieldWatchesCpu, by_field),
        ];
        bench.results.add(Scenario::Isolation, client, &values);
    }
    Ok(())
}

impl Stage {
    async fn start(pods: &Pods) -> Result<Self> {
        let (registry, (client, hub)) = (ClusterRegistry::default(), Server::start());
        let (calm, loud) = (pods.serve().await?, pods.serve().await?);
        for (name, fleet) in [("calm", &calm), ("loud", &loud)] {
            let connection =
                Connection::from_kubeconfig(fleet.kubeconfig().as_bytes(), None, &Trust::local())?;
            registry.insert(Member::new(name, connection));
        }
        let review = |status| json!({"metadata": {}, "spec": {"token": ""}, "status": status});
        let user = review(json!({"authenticated": true, "user": {"username": GREEDY}}));
        hub.always("/apis/authentication.k8s.io/v1/tokenreviews", user);
        let allowed = review(json!({"allowed": true}));
        hub.always("/apis/authorization.k8s.io/v1/subjectaccessreviews", allowed);
        let informer = Federation::new(registry.clone()).informer(Watch::of::<Pod>());
        let gateway = Gateway::builder(&registry, informer).token(READER).hub(client).start();
        gateway.wait_ready().await;
        ensure!(gateway.stats().objects == 2 * pods.items[0].len(), "the members did not sync");
        let most_held = 2 * pods.items[0].len();
        Ok(Self { registry, gateway, loud: Arc::new(loud), most_held, _calm: calm, _hub: hub })
    }

    /// The whole process's CPU for one change, which none of the watches selects.
    async fn cpu_per_change(&self, selector: fn(usize) -> String, updates: Updates) -> Result<f64> {
        let open = async |number| {
            let path = format!("/api/v1/pods?watch=1&{}", selector(number));
            let from_now = "sendInitialEvents=false&resourceVersionMatch=NotOlderThan";
            get(self.gateway.clone(), READER, format!("{path}&{from_now}")).await
        };
        let watches =
            join_all((0..WATCHES).map(open)).await.into_iter().collect::<Result<Vec<_>>>()?;
        let meter = Meter { pid: std::process::id() };
        let before = meter.cpu()?;
        updates.send_all(&self.loud, PAUSE).await?;
        // Watches that have fallen behind are still at work.
        let mut used = before;
        while meter.cpu()? - used > 0.01 {
            used = meter.cpu()?;
            sleep(Duration::from_millis(200)).await;
        }
        ensure!(self.gateway.stats().open_watches == watches.len(), "some watches did not last");
        Ok((meter.cpu()? - before) / updates.count())
    }

    /// The sorted times, in seconds. Each request is a task, as it is in a server, and must succeed.
    async fn time_requests(&self, count: usize) -> Result<Vec<f64>> {
        let mut times = Vec::with_capacity(count);
        for _ in 0..count {
            let (answer, began) = (get(self.gateway.clone(), READER, PAGE.into()), Instant::now());
            let request = tokio::spawn(async {
                let answer = answer.await?;
                ensure!(answer.status() == StatusCode::OK, "the reader got {}", answer.status());
                Ok(answer.into_body().collect().await?)
            });
            request.await??;
            times.push(began.elapsed().as_secs_f64());
            sleep(PAUSE).await;
        }
        times.sort_by(f64::total_cmp);
        Ok(times)
    }

    /// One member trickles its first list, one floods, and a reader holds all that it is given.
    async fn make_trouble(&self, updates: Updates) -> Result<JoinSet<Result<()>>> {
        let (mut tasks, (client, mut server)) = (JoinSet::new(), Server::start());
        self.registry.insert(Member::new("slow", Connection::from_client(client)));
        tasks.spawn(async move {
            loop {
                let list = server.next().await.stream();
                while !list.is_abandoned() {
                    list.send(" ");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        });
        let mut held = Vec::new();
        for path in ["/api/v1/pods", "/api/v1/pods?watch=1"] {
            self.take_all(path, &mut held).await?;
        }
        let (gateway, loud) = (self.gateway.clone(), Arc::clone(&self.loud));
        tasks.spawn(async move {
            loop {
                let answer = get(gateway.clone(), GREEDY, "/api/v1/pods".into()).await?;
                held.extend((answer.status() == StatusCode::OK).then_some(answer));
                sleep(PAUSE).await;
            }
        });
        tasks.spawn(async move {
            loop {
                updates.send_all(&loud, Duration::ZERO).await?;
            }
        });
        Ok(tasks)
    }

    /// Asks until the gateway refuses, and reads none of the answers.
    async fn take_all(&self, path: &str, held: &mut Vec<Response<Body>>) -> Result<()> {
        for _ in 0..self.most_held {
            let answer = get(self.gateway.clone(), GREEDY, path.into()).await?;
            if answer.status() == StatusCode::TOO_MANY_REQUESTS {
                break;
            }
            ensure!(answer.status() == StatusCode::OK, "{path} gave {}", answer.status());
            held.push(answer);
        }
        Ok(())
    }
}

async fn get(gateway: Gateway, token: &str, path: String) -> Result<Response<Body>> {
    let request = Request::get(path).header(header::AUTHORIZATION, format!("Bearer {token}"));
    Ok(gateway.oneshot(request.body(String::new())?).await?)
}
