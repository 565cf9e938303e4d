//! Loopback ports that stay ours while nothing listens on them.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::net::{TcpListener, TcpSocket};

/// A loopback port that refuses connections until something listens on it.
///
/// On Linux a socket stays bound to it without listening. The kernel then gives the port to no one
/// else, yet lets a server that names it listen, so there is no race to lose, even across a restart.
/// Other systems do not allow that, and there the port is only known to have been free.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: Option<TcpSocket>,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> io::Result<Self> {
        let socket = bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self {
            address: socket.local_addr()?,
            _reservation: cfg!(target_os = "linux").then_some(socket),
        })
    }

    /// The port, on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn listen(&self) -> io::Result<TcpListener> {
        bind(self.address)?.listen(1024)
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}
