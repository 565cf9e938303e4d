//! The gateway's listener and the admin listener, for `serve` and `run`.

mod args;
mod audit;
mod authority;
mod kubeconfig;
mod listener;
mod shared;
mod tls;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, body::Body};
use fleetwatch::{ClusterRegistry, Informer, InformerManager};
use fleetwatch_gateway::Gateway;
use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, OptionFuture},
};
use http::Request;
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tower::{ServiceExt, service_fn};

pub(crate) use self::args::Args;
use self::{
    audit::AuditLog,
    authority::Authority,
    kubeconfig::KubeconfigFile,
    listener::{FromPeer, Limit, Listener, Tls},
    tls::Certificate,
};
use crate::{
    admin::{self, Latency, Monitored},
    open_files::Shares,
    peers::Peers,
};

/// The admin listener's answers are all short.
const ADMIN_DRAIN: Duration = Duration::from_secs(1);

/// Each other replica has a few, and one more for every 500 watches and reads that it has open.
const PEER_CONNECTIONS: usize = 1024;

/// What the gateway serves.
pub(crate) struct Served {
    pub(crate) registry: ClusterRegistry,
    pub(crate) informer: Informer,
    pub(crate) hub: Option<Hub>,
    pub(crate) sharding: Option<Sharding>,
    /// The gateway is not ready before this completes.
    pub(crate) hold_until: BoxFuture<'static, ()>,
}

/// The hub of `run`.
pub(crate) struct Hub {
    /// Where other tokens than the written kubeconfig's are reviewed.
    pub(crate) reviews: kube::Client,
    /// Its health is reported.
    pub(crate) manager: InformerManager,
}

/// The other replicas of `run --sharded`.
pub(crate) struct Sharding {
    pub(crate) peers: Peers,
    /// What they may ask of this one, besides its status and the gateway's own routes.
    pub(crate) routes: Router,
}

/// Listens until `shutdown`, and returns when the requests in flight have been answered.
pub(crate) async fn serve(args: &Args, served: Served, shutdown: CancellationToken) -> Result<()> {
    // Binding comes first, so that a second copy fails before it touches the first one's files.
    let (socket, address) = bind("--listen", args.listen).await?;
    let (admin_socket, admin_address) = bind("--admin-listen", args.admin_listen).await?;
    let Served { registry, informer, hub, sharding, hold_until } = served;
    let (peers, peer_routes) = sharding.map(|own| (own.peers, own.routes)).unzip();
    let peer_port = peers.as_ref().map(|own| own.port).filter(|port| *port != address.port());
    let peer_socket =
        peer_port.map(|port| bind("--advertise-address", (address.ip(), port).into()));
    let peer_socket = OptionFuture::from(peer_socket).await.transpose()?;
    let audit_log = args.audit_log.as_deref().map(AuditLog::open).transpose()?;
    let url = args.url(address);
    let open = |file| KubeconfigFile::open(file, &url, &registry);
    let kubeconfig = args.kubeconfig().map(open).transpose()?;
    let (files, identity) = match (args.tls_files(), &args.shared) {
        (Some(files), _) => (Some(files.clone()), files.load()?),
        (None, Some(shared)) => (None, shared.clone()),
        (None, None) => {
            let authority =
                args.kubeconfig().map_or_else(Authority::generate, Authority::beside)?;
            (None, authority.issue(args.names())?)
        }
    };
    let publish = |ca: &str| kubeconfig.as_ref().map_or(Ok(()), |file| file.write(ca));
    publish(&identity.ca)?;
    let certificate = Arc::new(Certificate::new(identity));

    if kubeconfig.is_none() && hub.is_none() {
        tracing::warn!("no client can sign in to the gateway; add --write-kubeconfig FILE");
    }
    let mut builder = args.configure(Gateway::builder(&registry, informer.clone()));
    if let Some(file) = &kubeconfig {
        builder = builder.token(file.token());
    }
    if let Some(hub) = &hub {
        builder = builder.hub(hub.reviews.clone());
    }
    if let Some(peers) = peers.clone() {
        builder = builder.sharded(&peers.ownership.clone(), move |address| peers.connect(address));
    }
    if let Some(log) = audit_log.clone() {
        builder = builder.before_stream(move |event| log.record_now(event));
    }
    let latency = Latency::new();
    let (log, histograms) = (audit_log.clone(), latency.clone());
    let builder = builder.audit(move |event| {
        histograms.observe(event);
        log.iter().for_each(|log| log.record(event));
    });
    let gateway = builder.hold_until(hold_until).start();
    tracing::info!(gateway = %address, admin = %admin_address, "listening");

    let monitored = Monitored {
        registry: registry.clone(),
        informer,
        gateway: gateway.clone(),
        latency,
        audit_log: audit_log.as_ref().map(AuditLog::queue),
        hub: hub.map(|hub| hub.manager),
        peers: peers.clone(),
    };
    let peer_routes = peer_routes.zip(gateway.peer_service()).map(|(routes, gateway)| {
        routes.merge(admin::peer_router(monitored.clone())).fallback_service(gateway)
    });
    let peer_tls = peers.map(|own| own.credentials.server_config()).transpose()?;
    let peer_listener = peer_socket.map(|(socket, _)| Listener {
        socket,
        tls: Some(Tls { readers: None, peers: peer_tls.clone() }),
        drain_timeout: ADMIN_DRAIN,
        limit: Limit::favouring_requests(PEER_CONNECTIONS, || PEER_CONNECTIONS),
    });
    let (shares, members) = (Shares::get(), registry.clone());
    let listener = Listener {
        socket,
        tls: Some(Tls { readers: Some(certificate.server_config()?), peers: peer_tls }),
        drain_timeout: args.drain_timeout,
        limit: Limit::favouring_requests(shares.gateway, move || shares.gateway_beside(&members)),
    };
    let (closing, drained) = (CancellationToken::new(), CancellationToken::new());
    let lifecycle = async {
        let upkeep = async {
            let reloads = certificate.follow(files, publish);
            let contexts =
                OptionFuture::from(kubeconfig.clone().map(|file| file.follow(&registry)));
            tokio::join!(announce(&gateway, args, admin_address), reloads, contexts)
        };
        shutdown.run_until_cancelled(upkeep).await;
        shutdown.cancelled().await;
        tracing::info!("draining");
        gateway.drain();
        closing.cancel();
    };
    let requests = async {
        let handler = route(gateway.clone(), peer_routes);
        let for_peers =
            OptionFuture::from(peer_listener.map(|own| own.serve(handler.clone(), &closing)));
        tokio::join!(listener.serve(handler.clone(), &closing), for_peers);
        drained.cancel();
    };
    // Probes are answered until the last request is.
    let limit = Limit::favouring_newcomers(shares.admin);
    let admin = Listener { socket: admin_socket, tls: None, drain_timeout: ADMIN_DRAIN, limit };
    tokio::join!(lifecycle, requests, admin.serve(admin::router(monitored), &drained));
    if let Some(log) = audit_log {
        log.flush().await;
    }
    Ok(())
}

/// Only a request whose connection has shown the replicas' certificate reaches their routes.
fn route(gateway: Gateway, peer_routes: Option<Router>) -> impl listener::Handler {
    service_fn(move |request: Request<Incoming>| {
        match peer_routes.clone().filter(|_| request.extensions().get::<FromPeer>().is_some()) {
            Some(routes) => routes.oneshot(request).left_future(),
            None => gateway
                .clone()
                .oneshot(request)
                .map_ok(|answer| answer.map(Body::new))
                .right_future(),
        }
    })
}

async fn bind(flag: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let socket = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another with {flag}"))?;
    let address = socket.local_addr()?;
    Ok((socket, address))
}

async fn announce(gateway: &Gateway, args: &Args, admin: SocketAddr) {
    if !gateway.wait_ready().await {
        return;
    }
    let kubeconfig = args.kubeconfig().map(|file| tracing::field::display(file.display()));
    let (objects, status) =
        (gateway.stats().objects, format!("http://{}/", args::reachable(admin)));
    tracing::info!(objects, kubeconfig, %status, "the gateway is ready");
}
