//! The flags of `run --sharded`, and joining the other replicas.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Context, Result};
use fleetwatch::{ClusterRegistry, Replica};
use http::uri::Authority;

use crate::{
    peers::{Credentials, Peers},
    remote::Remote,
};

/// How long a replica that is stopping waits for its successors to sync. The chart's grace period covers it.
const SYNC_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Sharding")]
pub(super) struct Args {
    /// Divide the members among the replicas. Each still answers for the whole fleet
    #[arg(long, requires = "advertise_address")]
    sharded: bool,
    /// How many replicas hold each member
    #[arg(long, value_name = "N", default_value = "2", requires = "sharded")]
    copies: NonZeroUsize,
    /// Where the other replicas reach this one. A port other than that of --listen is opened too
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::parse, requires = "sharded")]
    advertise_address: Option<Address>,
    /// A replica that restarts under the same name gets the same members [default: its address]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new(), requires = "sharded")]
    replica_name: Option<String>,
    /// A Secret in the hub namespace by which the replicas know each other. An empty one is filled
    #[arg(
        long,
        value_name = "NAME",
        default_value = "cluster-manager-peers",
        requires = "sharded"
    )]
    peer_secret: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Address {
    /// As in a URL.
    text: String,
    port: u16,
}

impl Args {
    /// `None` without `--sharded`.
    pub(super) async fn join(
        &self,
        replica: Replica,
        registry: &ClusterRegistry,
        hub: &Remote,
        namespace: &str,
    ) -> Result<Option<Peers>> {
        let Some(Address { text, port }) = self.advertise_address.clone() else { return Ok(None) };
        let secret = &self.peer_secret;
        let credentials = async {
            let credentials = Credentials::obtain(hub, namespace, secret).await?;
            credentials.server_config().map(|_| credentials)
        };
        let credentials =
            credentials.await.with_context(|| format!("cannot use --peer-secret {secret}"))?;
        let replica = replica.name(self.replica_name.as_ref().unwrap_or(&text)).address(&text);
        let ownership =
            replica.copies(self.copies.get()).sync_timeout(SYNC_TIMEOUT).divide(registry)?;
        Ok(Some(Peers::new(ownership, credentials, port)))
    }
}

impl Address {
    /// An IPv6 address may lack its brackets, since a pod's spec cannot tell which kind it has.
    fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "write a host and a port, such as 10.0.0.7:8444";
        let (host, port) = text.rsplit_once(':').ok_or(FORM)?;
        let (host, port) = (
            host.trim_matches(['[', ']']),
            port.parse::<u16>().ok().filter(|port| *port != 0).ok_or(FORM)?,
        );
        if matches!(host, "" | "0.0.0.0" | "::") {
            return Err(
                "name an address at which other replicas can reach this one, and no wildcard",
            );
        }
        let text =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        text.parse::<Authority>()
            .ok()
            .filter(|_| !host.contains('@'))
            .map(|_| Self { text, port })
            .ok_or(FORM)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_a_host_and_a_port_and_gets_its_brackets() {
        for (given, text) in [
            ("pod.test:1", "pod.test:1"),
            ("fd00::7:1", "[fd00::7]:1"),
            ("[fd00::7]:1", "[fd00::7]:1"),
        ] {
            assert_eq!(Address::parse(given), Ok(Address { text: text.into(), port: 1 }));
        }
        for text in [
            "pod.test",
            ":1",
            "0.0.0.0:1",
            "[::]:1",
            "a:0",
            "a:99999",
            "https://a:1",
            "me@a:1",
            "a b:1",
        ] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }
}
