//! From bytes to a document. No message from here quotes the text, any line of which may be secret.

use serde::de::DeserializeOwned;
use serde_saphyr::{DuplicateKeyPolicy, Error as YamlError};

use super::text::decode;

/// Parses JSON or YAML. As in kubectl, the last of two equal keys wins, and only the first
/// document counts.
pub(super) fn parse<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, String> {
    let text = decode(bytes).map_err(|fault| format!("it {fault}"))?;
    if text.contains('\0') {
        return Err("it has NUL characters; if it is UTF-16, it needs a byte order mark".to_owned());
    }
    if let Ok(document) = serde_json::from_str(&text) {
        return Ok(document);
    }
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        with_snippet: false,
        // Room for the largest file of real entries, and no more for aliases to expand into.
        budget: serde_saphyr::budget! {
            max_nodes: 2_000_000,
            max_events: 3_000_000,
            max_total_scalar_bytes: 64 << 20,
            enforce_alias_anchor_ratio: false,
        },
    };
    let mut reader = text.as_bytes();
    let first = serde_saphyr::read_with_options(&mut reader, options).next();
    first.unwrap_or_else(|| Ok(T::default())).map_err(|error| describe(&error, &text))
}

fn describe(error: &YamlError, text: &str) -> String {
    let fault = match error.without_snippet() {
        YamlError::Unexpected { expected, .. } => format!("expected {expected}"),
        YamlError::NonFiniteFloat { .. } => {
            "a value that looks like a number needs quotes".to_owned()
        }
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasError { .. } => {
            "it is nested too deeply, or its aliases are misplaced or expand too far".to_owned()
        }
        _ => "malformed YAML".to_owned(),
    };
    match error.location() {
        Some(place) => {
            // The parser may point at the value that the bad line seemed to continue.
            let mut lines = text.lines().skip((place.line() as usize).saturating_sub(1)).take(2);
            let fault = lines.find_map(pasting_fault).unwrap_or(&fault);
            format!("line {}, column {}: {fault}", place.line(), place.column())
        }
        None => fault,
    }
}

/// What copying from a web page or a chat does to a line, mostly without showing.
fn pasting_fault(line: &str) -> Option<&'static str> {
    match line.trim_start_matches(' ') {
        line if line.starts_with("```") => Some("a Markdown fence; remove it"),
        line if line.starts_with("//") => Some("a comment must begin with #"),
        line if line.starts_with('\t') => {
            Some("malformed, or indented with a tab where YAML needs spaces")
        }
        line if line.contains('\u{a0}') => Some("a no-break space; use a plain one"),
        _ => None,
    }
}
