//! Which proxy, if any, stands before a server.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    address::{Address, Password},
    invalid,
};
use crate::Error;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Proxy {
    pub(super) address: Address,
    pub(super) password: Option<Password>,
}

impl Proxy {
    pub(super) fn parse(url: &str) -> Result<Self, &'static str> {
        let (address, password) = Address::parse(url)?;
        match address.scheme() {
            "http" | "https" | "socks5" | "socks5h" => Ok(Self { address, password }),
            _ => Err("must begin with http://, https:// or socks5://"),
        }
    }

    pub(super) fn is_socks(&self) -> bool {
        self.address.scheme().starts_with("socks")
    }

    /// The proxy that kubectl would use for `server`, given the environment.
    ///
    /// These are Go's rules, not curl's: `ALL_PROXY` means nothing, loopback is never proxied, and
    /// an entry of `NO_PROXY` can name a port.
    pub(super) fn from_env(
        server: &Address,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Error> {
        let read = |name: &str| {
            let set = |name: &str| env(name).filter(|value| !value.is_empty());
            set(name).or_else(|| set(&name.to_ascii_lowercase()))
        };
        let name = if server.is_tls() { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let Some(url) = read(name) else { return Ok(None) };
        let is_loopback =
            server.host() == "localhost" || server.ip().is_some_and(|ip| ip.is_loopback());
        let exceptions = read("NO_PROXY").unwrap_or_default().to_ascii_lowercase();
        if is_loopback || exceptions.split(',').any(|entry| exempts(entry.trim(), server)) {
            return Ok(None);
        }
        Self::parse(&url).map(Some).map_err(|fault| invalid(format!("${name} {fault}")))
    }
}

/// Whether one entry of `NO_PROXY` covers `server`.
fn exempts(entry: &str, server: &Address) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return server.ip().is_some_and(|ip| network.contains(&ip));
    }
    let (host, port) = match entry.rsplit_once(':') {
        Some((host, port)) if entry.parse::<IpAddr>().is_err() => {
            (host.trim_matches(['[', ']']), Some(port))
        }
        _ => (entry, None),
    };
    if host.is_empty() || port.is_some_and(|port| port.parse() != Ok(server.port())) {
        return false;
    }
    if let Ok(ip) = host.parse::<IpAddr>() {
        return server.ip() == Some(ip.to_canonical());
    }
    let below = |domain| server.ip().is_none() && server.host().ends_with(&format!(".{domain}"));
    match host.strip_prefix("*.").or(host.strip_prefix('.')) {
        Some(domain) => below(domain),
        None => server.host() == host || below(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, env: &[(&str, &str)]) -> Option<String> {
        let env = |name: &str| {
            env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        };
        let proxy = Proxy::from_env(&Address::parse(server).unwrap().0, env).unwrap();
        proxy.map(|proxy| proxy.address.to_string())
    }

    #[test]
    fn the_variable_is_chosen_by_the_servers_scheme() {
        let env = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "u:p@a.test:1"),
            ("HTTP_PROXY", "socks5://b.test"),
        ];
        assert_eq!(chosen("https://k.test", &env).as_deref(), Some("http://a.test:1"));
        assert_eq!(chosen("http://k.test", &env).as_deref(), Some("socks5://b.test"));
        assert_eq!(
            chosen("https://k.test", &[("ALL_PROXY", "a.test"), ("HTTP_PROXY", "a.test")]),
            None
        );
    }

    #[test]
    fn loopback_is_never_proxied() {
        for server in [
            "https://localhost:6443",
            "https://127.0.0.1",
            "https://127.8.0.1",
            "https://[::1]:6443",
        ] {
            assert_eq!(chosen(server, &[("HTTPS_PROXY", "a.test")]), None, "{server}");
        }
    }

    #[test]
    fn no_proxy_takes_domains_ports_and_networks() {
        for (entry, server, exempt) in [
            ("*", "https://k.test", true),
            ("K.test", "https://k.test", true),
            ("k.test", "https://api.k.test", true),
            ("k.test", "https://ok.test", false),
            (".k.test", "https://k.test", false),
            ("*.k.test", "https://api.k.test", true),
            ("k.test:443", "https://k.test", true),
            ("k.test:443", "https://k.test:6443", false),
            ("x.test, 192.0.2.0/24", "https://192.0.2.7:6443", true),
            ("192.0.2.0/25", "https://192.0.2.200", false),
            ("2001:db8::1", "https://[2001:db8::1]:6443", true),
            ("[2001:db8::1]:443", "https://[2001:db8::1]:6443", false),
            (",", "https://k.test", false),
        ] {
            let proxy = chosen(server, &[("HTTPS_PROXY", "a.test"), ("no_proxy", entry)]);
            assert_eq!(proxy.is_none(), exempt, "{entry} for {server}");
        }
    }
}
