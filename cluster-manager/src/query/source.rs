//! The gateway that is asked: a remote one, or one in this process.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use fleetwatch::{Connection, ResourceName};
use fleetwatch_gateway::Gateway;
use http::{HeaderValue, Request, header};
use tower::ServiceBuilder;

use crate::{exit::Usage, fleet::Fleet};

/// The gateway in this process listens nowhere, so this is no secret.
const TOKEN: &str = "query";

pub(super) struct Source {
    pub(super) client: kube::Client,
    local: Option<(Fleet, Gateway)>,
}

impl Source {
    pub(super) async fn remote(kubeconfig: &Path, contexts: &[String]) -> Result<Self> {
        if contexts.len() > 1 {
            bail!(Usage("with --gateway, --context names one context of its kubeconfig".into()));
        }
        let connection = Connection::infer(Some(kubeconfig), contexts.first().map(String::as_str));
        Ok(Self { client: connection.await.context("cannot use --gateway")?.client(), local: None })
    }

    pub(super) fn local(fleet: Fleet, patience: Duration) -> Result<Self> {
        let builder = Gateway::builder(&fleet.registry, fleet.informer.clone()).token(TOKEN);
        let gateway = builder.ready_timeout(patience).query_timeout(patience).start();
        let bearer = HeaderValue::try_from(format!("Bearer {TOKEN}"))?;
        let sign = move |mut request: Request<kube::client::Body>| {
            request.headers_mut().insert(header::AUTHORIZATION, bearer.clone());
            request
        };
        let service = ServiceBuilder::new().map_request(sign).service(gateway.clone());
        Ok(Self { client: kube::Client::new(service, ""), local: Some((fleet, gateway)) })
    }

    /// Waits for the first sync, and fails with every cause if nothing came of it for some resource.
    pub(super) async fn wait_ready(&self, resources: &[ResourceName]) -> Result<()> {
        let Some((fleet, gateway)) = &self.local else { return Ok(()) };
        tokio::select! {
            _ = gateway.wait_ready() => {}
            never = crate::progress::show(&fleet.informer) => match never {},
        }
        let report = fleet.informer.report();
        let with_data = report.caches().iter().filter(|cache| cache.state().has_data());
        let read = Vec::from_iter(with_data.filter_map(|cache| cache.resource()));
        if let Some(name) = resources.iter().find(|name| !read.iter().any(|own| name.matches(own)))
        {
            let causes: String = report.unsynced().map(|cache| format!("\n  {cache}")).collect();
            bail!("no cluster has answered for {name}{causes}");
        }
        Ok(())
    }

    /// This also ends any credential plugin that is still running.
    pub(super) async fn stop(self) {
        if let Some((fleet, _)) = self.local {
            fleet.registry.stop().await;
        }
    }
}
