//! Opens a byte stream to a server: TCP, then the proxy, then TLS.

use std::{error::Error as StdError, future, io, sync::Arc, time::Duration};

use http::Uri;
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::{Service, ServiceExt};

use super::{address::Address, failure, invalid, profile::Server, proxy::Proxy, tls::SystemRoots};
use crate::{
    Error, Options,
    context::{Tasks, TimerAlignment},
};

const KEEPALIVE_PROBES: u32 = 3;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) type Stream = Box<dyn Duplex>;

/// The protocols to offer to a server.
#[derive(Clone, Copy)]
pub(super) enum Alpn {
    Any,
    Http1,
}

/// How connections are opened and kept alive, and who owns them.
#[derive(Clone, Debug)]
pub(super) struct DialSettings {
    /// Covers the name lookup, the proxy, TLS and the HTTP/2 greeting together.
    pub(super) connect_timeout: Duration,
    pub(super) ping_interval: Duration,
    pub(super) ping_timeout: Duration,
    pub(super) timer_alignment: TimerAlignment,
    /// Owns every task of a transport, and through them its sockets.
    pub(super) tasks: Tasks,
    pub(super) system_roots: Arc<SystemRoots>,
}

impl DialSettings {
    pub(super) fn new(options: &Options, tasks: &Tasks) -> Self {
        Self {
            connect_timeout: options.connect_timeout,
            ping_interval: options.ping_interval,
            ping_timeout: options.ping_timeout,
            timer_alignment: TimerAlignment::default(),
            tasks: tasks.clone(),
            system_roots: Arc::default(),
        }
    }
}

/// The way to one server.
pub(super) struct Route {
    pub(super) address: Address,
    pub(super) settings: DialSettings,
    tls_name: Option<String>,
    proxy: Option<Proxy>,
}

impl Route {
    pub(super) fn new(server: &Server, settings: &DialSettings) -> Result<Self, Error> {
        let proxy = match &server.proxy {
            Some(proxy) => Some(proxy.clone()),
            None => Proxy::from_env(&server.address, |name| std::env::var(name).ok())?,
        };
        Ok(Self {
            address: server.address.clone(),
            settings: settings.clone(),
            tls_name: server.tls_name.clone(),
            proxy,
        })
    }

    /// Whether the server or its proxy speaks TLS.
    pub(super) fn needs_tls(&self) -> bool {
        self.address.is_tls() || self.proxy.as_ref().is_some_and(|proxy| proxy.address.is_tls())
    }

    /// The proxy, if it is given whole requests instead of being asked for a tunnel.
    pub(super) fn forwarding_proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| !proxy.is_socks() && !self.address.is_tls())
    }

    /// How every message about a failure to connect begins.
    pub(super) fn cannot_connect(&self) -> String {
        match &self.proxy {
            Some(proxy) => {
                format!("cannot connect to {} through the proxy {}", self.address, proxy.address)
            }
            None => format!("cannot connect to {}", self.address),
        }
    }

    /// Opens a stream, and says whether the server chose HTTP/2.
    pub(super) async fn open(
        &self,
        tls: Option<&ClientConfig>,
        alpn: Alpn,
    ) -> Result<(Stream, bool), Error> {
        let stream = match &self.proxy {
            Some(proxy) => self.through(proxy, tls).await?,
            None => self.tcp(&self.address).await?,
        };
        if !self.address.is_tls() {
            return Ok((stream, false));
        }
        let name = self.tls_name.as_deref().unwrap_or(self.address.host());
        let stream = self.secure(stream, name, tls, alpn).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), is_http2))
    }

    async fn tcp(&self, address: &Address) -> Result<Stream, Error> {
        let connecting = self
            .settings
            .tasks
            .sockets()
            .admit(connector(&self.settings).oneshot(address.socket()))?;
        let stream = connecting.await.map_err(|error| self.failed(&error))?;
        Ok(Box::new(stream.into_inner()))
    }

    async fn through(&self, proxy: &Proxy, tls: Option<&ClientConfig>) -> Result<Stream, Error> {
        let mut stream = self.tcp(&proxy.address).await?;
        if proxy.address.is_tls() {
            // As in kubectl, the proxy's certificate is checked against the cluster's certificate
            // authority.
            stream = Box::new(self.secure(stream, proxy.address.host(), tls, Alpn::Http1).await?);
        }
        if self.forwarding_proxy().is_some() {
            return Ok(stream);
        }
        let (via, to) = (proxy.address.socket(), self.address.socket());
        let stream = if proxy.is_socks() {
            let mut socks = SocksV5::new(via, opened(stream));
            if let Some(login) = &proxy.password {
                socks = socks.with_auth(login.user.clone(), login.password.clone());
            }
            socks.call(to).await.map_err(|error| self.failed(&error))?
        } else {
            let mut tunnel = Tunnel::new(via, opened(stream));
            if let Some(login) = &proxy.password {
                tunnel = tunnel.with_auth(login.header());
            }
            tunnel.call(to).await.map_err(|error| self.failed(&error))?
        };
        Ok(stream.into_inner())
    }

    async fn secure(
        &self,
        stream: Stream,
        name: &str,
        tls: Option<&ClientConfig>,
        alpn: Alpn,
    ) -> Result<TlsStream<Stream>, Error> {
        let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())
            .map_err(|_| invalid(format!("{name:?} is not a name that a certificate can have")))?;
        let mut config = tls.cloned().ok_or_else(|| invalid("TLS is not configured"))?;
        config.alpn_protocols = match alpn {
            Alpn::Any => vec![b"h2".to_vec(), b"http/1.1".to_vec()],
            Alpn::Http1 => vec![b"http/1.1".to_vec()],
        };
        TlsConnector::from(Arc::new(config))
            .connect(name, stream)
            .await
            .map_err(|error| self.failed(&error))
    }

    pub(super) fn failed(&self, error: &(dyn StdError + 'static)) -> Error {
        failure::describe(&self.cannot_connect(), error)
    }
}

fn connector(settings: &DialSettings) -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    // The connector shares this time among the host's addresses, so one dead address does not hide the rest.
    connector.set_connect_timeout(Some(settings.connect_timeout));
    // HTTP/1.1 has no pings, so the kernel's stand in for them. It counts whole seconds.
    let seconds = |time: Duration| Duration::from_secs(time.as_secs().clamp(1, 3600));
    let idle = seconds(settings.ping_interval);
    let interval = seconds(settings.ping_timeout / KEEPALIVE_PROBES);
    connector.set_keepalive(Some(idle));
    connector.set_keepalive_interval(Some(interval));
    connector.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    // The kernel sends no keepalive while a request is unacknowledged, and would go on resending
    // that for a quarter of an hour.
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(idle + interval * KEEPALIVE_PROBES));
    connector
}

type Opened = future::Ready<io::Result<TokioIo<Stream>>>;

/// A connector that is always ready and hands out a stream that is already open.
fn opened(
    stream: Stream,
) -> impl Service<Uri, Response = TokioIo<Stream>, Error = io::Error, Future = Opened> {
    let mut stream = Some(TokioIo::new(stream));
    tower::service_fn(move |_| {
        future::ready(stream.take().ok_or_else(|| io::ErrorKind::NotConnected.into()))
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use socket2::SockRef;
    use tokio::net::TcpListener;

    use super::*;

    /// Loopback never loses a packet, so this asks the kernel what it would do.
    #[tokio::test]
    async fn the_kernel_gives_up_on_a_silent_peer_no_later_than_pings_would() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let uri: Uri = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let settings = DialSettings::new(&Options::default(), &Tasks::new());
        let stream = connector(&settings).oneshot(uri).await.unwrap().into_inner();
        let socket = SockRef::from(&stream);

        assert!(socket.keepalive().unwrap());
        let probing =
            socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
        let while_idle = socket.tcp_keepalive_time().unwrap() + probing;
        assert!(while_idle <= settings.ping_interval + settings.ping_timeout);
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(while_idle));
    }
}
