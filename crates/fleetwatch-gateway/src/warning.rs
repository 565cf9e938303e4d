//! `Warning` headers, which kubectl prints.

use http::HeaderValue;

/// A member's words become printable ASCII in a quoted string.
pub(crate) fn warning(text: &str) -> Option<HeaderValue> {
    let mut quoted = String::from("299 - \"");
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            ' '..='~' => quoted.push(c),
            _ => quoted.push('?'),
        }
    }
    HeaderValue::try_from(quoted + "\"").ok()
}
