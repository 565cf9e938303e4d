//! The URL of a server or of a proxy.

use std::{fmt, net::IpAddr};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

/// A scheme, a host, a port and perhaps a path. It holds no password, so it may be shown.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Address {
    /// Has no trailing slash, so that a request's path can follow it.
    text: String,
    uri: Uri,
}

/// A user name and a password.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Password {
    pub(super) user: String,
    pub(super) password: String,
}

impl Address {
    /// Parses a URL, or a bare `host:port`, which kubectl takes for plain HTTP.
    ///
    /// The error does not quote the text, which may hold a password.
    pub(super) fn parse(text: &str) -> Result<(Self, Option<Password>), &'static str> {
        const MALFORMED: &str = "is not a URL such as https://host:6443";
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (password, authority) = match authority.rsplit_once('@') {
            Some((password, authority)) => (Some(Password::decode(password)), authority),
            None => (None, authority),
        };
        let origin = format!("{scheme}://{}", authority.trim_end_matches(':')).to_ascii_lowercase();
        let text = origin + &path.trim_end_matches('/').replace(' ', "%20");
        let uri: Uri = text.parse().map_err(|_| MALFORMED)?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(MALFORMED)?;
        if uri.port().is_none()
            && uri.authority().is_some_and(|authority| authority.as_str() != host)
        {
            return Err("has a port that is not a number below 65536");
        }
        Ok((Self { text, uri }, password))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn scheme(&self) -> &str {
        self.uri.scheme_str().unwrap_or_default()
    }

    pub(super) fn is_tls(&self) -> bool {
        self.scheme() == "https"
    }

    /// The host, without the brackets of an IPv6 address.
    pub(super) fn host(&self) -> &str {
        self.uri.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        self.host().parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    pub(super) fn port(&self) -> u16 {
        self.uri.port_u16().unwrap_or(Self::default_port(self.scheme()))
    }

    pub(super) fn default_port(scheme: &str) -> u16 {
        match scheme {
            "https" => 443,
            "http" => 80,
            _ => 1080,
        }
    }

    /// The path that precedes every request's own; empty for most servers.
    pub(super) fn path(&self) -> &str {
        self.uri.path().trim_end_matches('/')
    }

    /// The host and the port, spelled out for connectors that would guess another default.
    pub(super) fn socket(&self) -> Uri {
        let host = self.uri.host().unwrap_or_default();
        format!("http://{host}:{}", self.port()).parse().unwrap_or_else(|_| self.uri.clone())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Password {
    fn decode(text: &str) -> Self {
        let (user, password) = text.split_once(':').unwrap_or((text, ""));
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Self { user: decode(user), password: decode(password) }
    }

    pub(super) fn header(&self) -> HeaderValue {
        let encoded = STANDARD.encode(format!("{}:{}", self.user, self.password));
        let mut header =
            HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is visible ASCII");
        header.set_sensitive(true);
        header
    }
}
