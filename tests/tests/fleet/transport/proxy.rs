//! A proxy that speaks HTTP CONNECT and SOCKS5, and tunnels to one server whatever it is asked for.

use std::{io, net::SocketAddr, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

const LOGIN: &str = "ann:p@ss";
/// [`LOGIN`], as it is written in a URL.
pub(crate) const URL_LOGIN: &str = "ann:p%40ss";

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    /// The addresses that clients with the right password asked for.
    pub(crate) targets: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Client = BufReader<Box<dyn Stream>>;

impl Proxy {
    pub(crate) async fn start(upstream: SocketAddr, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen");
        let address = listener.local_addr().expect("an address");
        let targets = Arc::<Mutex<Vec<String>>>::default();
        let seen = targets.clone();
        let task = tokio::spawn(async move {
            let mut tunnels = JoinSet::<io::Result<()>>::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, seen) = (tls.clone(), seen.clone());
                tunnels.spawn(async move {
                    let mut client: Client = BufReader::new(match tls {
                        Some(tls) => Box::new(tls.accept(stream).await?),
                        None => Box::new(stream),
                    });
                    let target = match client.fill_buf().await?.first() {
                        Some(5) => socks(&mut client).await?,
                        _ => connect(&mut client).await?,
                    };
                    if let Some(target) = target {
                        seen.lock().push(target);
                        tokio::io::copy_bidirectional(
                            &mut client,
                            &mut TcpStream::connect(upstream).await?,
                        )
                        .await?;
                    }
                    Ok(())
                });
            }
        });
        Self { address, targets, _task: AbortOnDropHandle::new(task) }
    }
}

async fn connect(client: &mut Client) -> io::Result<Option<String>> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > 2 {}
    let is_known = head.contains(&format!("Basic {}", STANDARD.encode(LOGIN)));
    let status = if is_known { "200 OK" } else { "407 Proxy Authentication Required" };
    client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
    client.flush().await?;
    Ok(head.split(' ').nth(1).filter(|_| is_known).map(str::to_owned))
}

async fn socks(client: &mut Client) -> io::Result<Option<String>> {
    client.read_u8().await?;
    counted(client).await?;
    client.write_all(&[5, 2]).await?;
    client.read_u8().await?;
    let login = format!("{}:{}", counted(client).await?, counted(client).await?);
    client.write_all(&[1, u8::from(login != LOGIN)]).await?;
    if login != LOGIN {
        return Ok(None);
    }
    let host = match client.read_u32().await?.to_be_bytes() {
        [.., 1] => std::net::Ipv4Addr::from(client.read_u32().await?).to_string(),
        _ => counted(client).await?,
    };
    let target = format!("{host}:{}", client.read_u16().await?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(Some(target))
}

/// Reads a length, and then that many bytes.
async fn counted(client: &mut Client) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
