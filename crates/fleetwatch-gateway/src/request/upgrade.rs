//! A client's wish to switch its connection to another protocol.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, HeaderName, header, request::Parts};
use hyper::upgrade::OnUpgrade;

/// A browser cannot set headers on a WebSocket, so it offers its token as a subprotocol.
const BEARER_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

#[derive(Debug)]
pub(crate) struct Upgrade {
    pub(crate) protocol: Protocol,
    /// Gives the client's connection, once it has been answered with 101.
    pub(crate) connection: OnUpgrade,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    WebSocket,
    Spdy,
}

impl Upgrade {
    /// `None` unless the request asks for one of the protocols, on a connection that can switch.
    pub(crate) fn take(parts: &mut Parts) -> Option<Self> {
        let is_asked = values(&parts.headers, header::CONNECTION)
            .any(|option| option.eq_ignore_ascii_case("upgrade"));
        let protocol = Protocol::of(&parts.headers).filter(|_| is_asked)?;
        Some(Self { protocol, connection: parts.extensions.remove()? })
    }
}

impl Protocol {
    /// The one in the `Upgrade` header of a request or an answer.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let name = headers.get(header::UPGRADE)?.to_str().ok()?;
        [Self::WebSocket, Self::Spdy]
            .into_iter()
            .find(|own| own.as_str().eq_ignore_ascii_case(name))
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::WebSocket => "websocket",
            Self::Spdy => "SPDY/3.1",
        }
    }
}

/// The subprotocols that a WebSocket's client offers, without its token.
pub(crate) fn subprotocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    values(headers, header::SEC_WEBSOCKET_PROTOCOL).filter(|own| !own.starts_with(BEARER_PROTOCOL))
}

pub(super) fn subprotocol_token(headers: &HeaderMap) -> Option<String> {
    Protocol::of(headers).filter(|protocol| *protocol == Protocol::WebSocket)?;
    let mut offers = values(headers, header::SEC_WEBSOCKET_PROTOCOL);
    let encoded = offers.find_map(|offer| offer.strip_prefix(BEARER_PROTOCOL))?;
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}

/// The elements of a header that is a list.
pub(crate) fn values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|value| !value.is_empty())
}
