//! The flags of the listeners, and the gateway's limits.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use clap::ValueHint;
use fleetwatch::{Options, StateDir};
use fleetwatch_gateway::{GatewayBuilder, PassThrough};
use http::Uri;

use super::tls::{Files, Identity};
use crate::{fleet, names, open_files::Shares, units};

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Serving")]
pub(crate) struct Args {
    /// The gateway's address, for TLS. Port 0 takes any free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8443", value_parser = address)]
    pub(super) listen: SocketAddr,
    /// The gateway's certificate chain, in PEM; reloaded when it changes [default: generated]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CA for the written kubeconfig [default: the last certificate in --tls-cert]
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// Another host name or IP address for the generated certificate. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = names::host)]
    #[arg(conflicts_with = "tls_cert")]
    tls_san: Vec<String>,
    /// Write a kubeconfig that may read the whole fleet. It keeps working after a restart
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: Option<PathBuf>,
    /// The gateway's URL in that kubeconfig [default: from --listen]
    #[arg(long, value_name = "URL", value_parser = names::url)]
    advertise_url: Option<Uri>,
    /// The address of the probes, metrics and status page, for plain HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = address)]
    pub(super) admin_listen: SocketAddr,
    /// How long a stop waits for the requests in flight
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = units::duration)]
    pub(super) drain_timeout: Duration,
    /// Become ready without the caches that are still listing, once none has finished for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = units::duration)]
    ready_timeout: Duration,
    /// Pass these on to the member that has the pod; exec includes attach [default: none]
    #[arg(long, value_name = "STREAMS", value_delimiter = ',', value_parser = names::pass_through())]
    pass_through: Vec<PassThrough>,
    /// Append a line of JSON for each request to this file, or with - to stdout
    #[arg(long, value_name = "FILE|-", value_hint = ValueHint::FilePath)]
    pub(super) audit_log: Option<PathBuf>,
    /// Save the caches in this folder, and serve them from there after a restart while they catch up
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    members: fleet::Limits,
    #[command(flatten)]
    limits: Limits,
    /// The certificate that `run` has got from the hub.
    #[arg(skip)]
    pub(super) shared: Option<Identity>,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// Gateway requests in flight, other than watches; more get 429
    #[arg(long, value_name = "N", default_value = "400")]
    max_requests: NonZeroUsize,
    /// Open watches of the gateway; more get 429
    #[arg(long, value_name = "N", default_value = "10000")]
    max_watches: NonZeroUsize,
    /// Open logs, shells and forwarded ports, up to a quarter of the open files; more get 429
    #[arg(long, value_name = "N", default_value = "1000")]
    max_streams: NonZeroUsize,
    /// How long a request other than a watch may take, to its last byte
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = units::duration)]
    request_timeout: Duration,
    /// How long a field selector may take to find its objects, or a query to count or sort them
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = units::duration)]
    query_timeout: Duration,
    /// Paged lists that can be continued; older ones get 410
    #[arg(long, value_name = "N", default_value = "64")]
    max_snapshots: NonZeroUsize,
    /// How long a paged list can be continued
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = units::duration)]
    max_snapshot_age: Duration,
    /// The memory for recent changes, which watches read; one that falls further behind gets 410
    #[arg(long, value_name = "SIZE", default_value = "64Mi", value_parser = units::bytes)]
    max_log_bytes: usize,
}

impl Args {
    /// The options of the registry that is to be served. This locks the state folder.
    pub(crate) fn options(&self) -> Result<Options> {
        let folder = self.state_dir.as_ref().map(StateDir::open).transpose()?;
        Ok(folder.into_iter().fold(self.members.options(), Options::state_dir))
    }

    /// Where the kubeconfig is to be written.
    pub(crate) fn kubeconfig(&self) -> Option<&Path> {
        self.write_kubeconfig.as_deref()
    }

    pub(super) fn configure(&self, gateway: GatewayBuilder) -> GatewayBuilder {
        let limits = &self.limits;
        gateway
            .pass_through(self.pass_through.iter().copied())
            .ready_timeout(self.ready_timeout)
            .max_streams(limits.max_streams.get().min(Shares::get().streams()))
            .max_requests(limits.max_requests.get())
            .max_watches(limits.max_watches.get())
            .request_timeout(limits.request_timeout)
            .query_timeout(limits.query_timeout)
            .max_snapshots(limits.max_snapshots.get())
            .max_snapshot_age(limits.max_snapshot_age)
            .max_log_bytes(limits.max_log_bytes)
    }

    pub(super) fn tls_files(&self) -> Option<Files> {
        let (chain, key) = self.tls_cert.clone().zip(self.tls_key.clone())?;
        Some(Files { chain, key, ca: self.tls_ca.clone() })
    }

    /// Where clients find a gateway that is bound to `address`, without a final slash.
    pub(super) fn url(&self, address: SocketAddr) -> String {
        match &self.advertise_url {
            Some(url) => url.to_string().trim_end_matches('/').to_owned(),
            None => format!("https://{}", reachable(address)),
        }
    }

    /// The names that a generated certificate must be good for.
    pub(super) fn names(&self) -> Vec<String> {
        let own = reachable(self.listen).ip().to_string();
        let advertised = self.advertise_url.as_ref().and_then(Uri::host);
        let names: BTreeSet<_> = ["localhost", "127.0.0.1", "::1", &own]
            .into_iter()
            .chain(advertised.map(|host| host.trim_matches(['[', ']'])))
            .chain(self.tls_san.iter().map(String::as_str))
            .collect();
        names.into_iter().map(str::to_owned).collect()
    }
}

/// The address at which this machine reaches a socket that is bound to `address`.
pub(super) fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Takes Go's `:8443` for every IPv4 address, since Kubernetes' users write that.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    address
        .parse()
        .map_err(|_| "write an IP address and a port, such as 127.0.0.1:8443 or [::]:8443")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        args: Args,
    }

    fn parse(flags: &str) -> Result<Args, clap::Error> {
        Flags::try_parse_from(format!("serve {flags}").split(' ')).map(|flags| flags.args)
    }

    #[test]
    fn a_wildcard_address_is_advertised_as_loopback() {
        for (flag, url) in [(":1", "https://127.0.0.1:1"), ("[::]:1", "https://[::1]:1")] {
            let args = parse(&format!("--listen {flag}")).unwrap();
            assert_eq!(args.url(args.listen), url);
        }
    }

    #[test]
    fn the_certificate_covers_every_way_in() {
        let flags =
            "--listen 192.0.2.1:1 --advertise-url https://[2001:db8::1]:2/ --tls-san *.a.test";
        let args = parse(flags).unwrap();
        let names = ["*.a.test", "127.0.0.1", "192.0.2.1", "2001:db8::1", "::1", "localhost"];
        assert_eq!(args.names(), names);
        assert_eq!(args.url(args.listen), "https://[2001:db8::1]:2");
    }

    #[test]
    fn flags_that_cannot_work_are_refused() {
        for flags in [
            "--listen 8443",
            "--tls-cert a",
            "--tls-cert a --tls-key b --tls-san c",
            "--tls-san a:1",
            "--advertise-url http://a.test",
            "--advertise-url a.test:1",
            "--advertise-url https://a.test:99999",
            "--advertise-url https://me:secret@a.test",
            "--max-watches 0",
        ] {
            assert!(parse(flags).is_err(), "{flags}");
        }
    }
}
