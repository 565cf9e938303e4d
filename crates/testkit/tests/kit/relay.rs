use std::{io, net::SocketAddr, time::Duration};

use testkit::{Relay, eventually_eq, within};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{Instant, timeout},
};

/// Answers each byte with that byte plus `shift`.
async fn server(shift: u8) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                while let Ok(byte) = stream.read_u8().await {
                    let _ = stream.write_u8(byte + shift).await;
                }
            });
        }
    });
    address
}

async fn ping(stream: &mut TcpStream) -> io::Result<u8> {
    stream.write_u8(0).await?;
    within("an answer", stream.read_u8()).await
}

async fn connect(relay: &Relay) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(relay.address()).await?;
    ping(&mut stream).await.map(|_| stream)
}

#[tokio::test]
async fn passes_and_counts() -> io::Result<()> {
    let relay = Relay::start(server(0).await?);
    let (first, _second) = (connect(&relay).await?, connect(&relay).await?);
    assert_eq!(
        (relay.open(), relay.total(), relay.bytes_to_server(), relay.bytes_to_client()),
        (2, 2, 2, 2)
    );
    drop(first);
    eventually_eq("one to close", 1, || async { relay.open() }).await;
    Ok(())
}

#[tokio::test]
async fn refuses_resets_and_recovers_on_the_same_port() -> io::Result<()> {
    let relay = Relay::start(server(0).await?);
    let mut stream = connect(&relay).await?;
    relay.refuse();
    assert_eq!(connect(&relay).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    assert_eq!(stream.read_u8().await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    relay.reset();
    assert!(connect(&relay).await.is_err());
    assert_eq!(relay.total(), 2);
    relay.pass();
    connect(&relay).await.map(drop)
}

#[tokio::test]
async fn swallowed_connections_stay_open_and_silent() -> io::Result<()> {
    let relay = Relay::start(server(0).await?);
    let mut old = connect(&relay).await?;
    relay.swallow();
    let mut new = TcpStream::connect(relay.address()).await?;
    eventually_eq("both to be open", 2, || async { relay.open() }).await;
    relay.pass();
    for stream in [&mut old, &mut new] {
        assert!(timeout(Duration::from_millis(200), ping(stream)).await.is_err());
    }
    connect(&relay).await?;
    assert_eq!(relay.bytes_to_server(), 2);
    Ok(())
}

#[tokio::test]
async fn trickles_everything_slowly() -> io::Result<()> {
    let relay = Relay::start(server(1).await?);
    let (mut stream, mut answer) = (connect(&relay).await?, [0; 10]);
    relay.trickle(20);
    let started = Instant::now();
    stream.write_all(&[0; 10]).await?;
    stream.read_exact(&mut answer).await?;
    assert!(started.elapsed() >= Duration::from_millis(500));
    assert_eq!(answer, [1; 10]);
    Ok(())
}

#[tokio::test]
async fn retargets() -> io::Result<()> {
    let relay = Relay::start(server(0).await?);
    let mut old = connect(&relay).await?;
    relay.retarget(server(7).await?);
    assert!(old.read_u8().await.is_err());
    assert_eq!(ping(&mut connect(&relay).await?).await?, 7);
    Ok(())
}
