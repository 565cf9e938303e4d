//! A running command that serves, and the ways to ask it.

use std::{net::SocketAddr, path::PathBuf};

use testkit::Kubectl;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    members::Members,
    program::{Program, Running},
};

pub(crate) struct Server {
    pub(crate) running: Running,
    pub(crate) gateway: SocketAddr,
    pub(crate) admin: SocketAddr,
}

impl Members {
    /// Where [`serve`](Self::serve) writes its kubeconfig.
    pub(crate) fn written(&self) -> PathBuf {
        self.scratch.path().join("fleet")
    }

    pub(crate) fn kubectl(&self) -> Kubectl {
        Kubectl::new(self.written())
    }

    pub(crate) fn serve(&self, resources: &str) -> Program {
        self.serve_at(resources, "127.0.0.1:0")
    }

    pub(crate) fn serve_at(&self, resources: &str, listen: &str) -> Program {
        self.program(&["serve", resources, "--listen", listen, "--admin-listen", "127.0.0.1:0"])
            .flag("--write-kubeconfig", self.written())
    }
}

impl Server {
    pub(crate) async fn listening(program: Program) -> Self {
        let running = program.spawn();
        let line = running.logged(&["listening"]).await;
        let address = |field| line.split(' ').find_map(|word| word.strip_prefix(field)).unwrap();
        let (gateway, admin) = (address("gateway=").parse(), address("admin=").parse());
        Self { running, gateway: gateway.unwrap(), admin: admin.unwrap() }
    }

    pub(crate) async fn ready(program: Program) -> Self {
        let server = Self::listening(program).await;
        server.running.logged(&["the gateway is ready"]).await;
        server
    }

    /// The status and the body of a path of the admin listener.
    pub(crate) async fn admin(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.admin).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        testkit::within(path, stream.read_to_string(&mut answer)).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// The value of one series of `/metrics`, written with its labels.
    pub(crate) async fn metric(&self, series: &str) -> Option<u64> {
        sample(&self.admin("/metrics").await.1, series)
    }
}

pub(crate) fn sample(metrics: &str, series: &str) -> Option<u64> {
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
