//! Names and addresses, as arguments take them.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use fleetwatch_gateway::PassThrough;
use http::Uri;
use rustls::pki_types::ServerName;

/// Reads a namespace's name.
pub(crate) fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.to_owned()).ok_or(
        "a namespace has 1 to 63 lower-case letters, digits and dashes, and no dash at either end",
    )
}

/// Reads a member's name, which has to serve as an object's name and as a label's value.
pub(crate) fn member(text: &str) -> Result<String, &'static str> {
    let well_formed = text.len() <= 63 && text.split('.').all(is_dns_label);
    well_formed.then(|| text.to_owned()).ok_or(
        "a member's name has 1 to 63 lower-case letters, digits, dashes and dots, with a letter \
         or a digit at each end and beside each dot",
    )
}

/// Reads the name of a service account.
pub(crate) fn account(text: &str) -> Result<String, &'static str> {
    member(text).map_err(|_| "write up to 63 lower-case letters, digits, dashes and dots")
}

/// Reads a name that a certificate can have.
pub(crate) fn host(text: &str) -> Result<String, &'static str> {
    match ServerName::try_from(text.strip_prefix("*.").unwrap_or(text)) {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err("write a host name or an IP address, without a scheme or a port"),
    }
}

/// Reads a gateway's URL.
pub(crate) fn url(text: &str) -> Result<Uri, &'static str> {
    let is_plain = |url: &Uri| {
        let Some(authority) = url.authority() else { return false };
        url.scheme_str() == Some("https")
            && !text.contains(['@', '?', '#', '*'])
            && host(authority.host().trim_matches(['[', ']'])).is_ok()
            && (authority.port().is_some() || authority.as_str() == authority.host())
    };
    text.parse().ok().filter(is_plain).ok_or("write a URL such as https://fleet.example.com:8443")
}

/// Reads a kind of stream, and offers the kinds to the help and to completions.
pub(crate) fn pass_through() -> impl TypedValueParser<Value = PassThrough> {
    let names = PassThrough::ALL.iter().map(|kind| kind.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<PassThrough>())
}

fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && text.trim_matches('-') == text
}
