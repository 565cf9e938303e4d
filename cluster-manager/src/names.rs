//! The names of namespaces, members and accounts, as arguments take them.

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

fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && text.trim_matches('-') == text
}
