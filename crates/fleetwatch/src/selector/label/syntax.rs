//! What a label's key and value may look like.

use crate::{Error, selector::quote};

const NAME_RULE: &str = "at most 63 letters, digits, '-', '_' and '.', \
    beginning and ending with a letter or digit";

pub(crate) fn key(text: &str) -> Result<String, Error> {
    let (prefix, name) = match text.split_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (None, text),
    };
    let problem = if !prefix.is_none_or(is_subdomain) {
        "the part before '/' must be a lower-case DNS name of at most 253 characters".to_owned()
    } else if !is_name(name) {
        format!("its name must be {NAME_RULE}")
    } else {
        return Ok(text.to_owned());
    };
    Err(Error::invalid_input(format!("{} is not a label key: {problem}", quote(text))))
}

pub(crate) fn value(text: &str) -> Result<String, Error> {
    if text.is_empty() || is_name(text) {
        return Ok(text.to_owned());
    }
    let text = quote(text);
    Err(Error::invalid_input(format!("{text} is not a label value: it must be {NAME_RULE}")))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub(crate) fn is_subdomain(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|part| is_word(part, is_plain, "-"))
}

fn is_word(text: &str, is_plain: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || inner.contains(c))
}
