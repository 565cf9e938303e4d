//! From bytes to documents, as Kubernetes' tools read YAML and JSON.
//!
//! A message from here may name a key. It never quotes a value, since any may be secret.

use serde::de::DeserializeOwned;
use serde_saphyr::{
    DuplicateKeyPolicy, Error as YamlError, ExternalMessageSource,
    granit_parser::{ErrorKind, Event, Parser, ScalarStyle},
};

use super::text::decode;

pub(super) const NO_BREAK_SPACE: &str = "a no-break space; use a plain one";
const STAR: &str = "a value that begins with * needs quotes, unless it names an anchor above it";

/// The words that stand for a truth value or a number, in lower case.
const KEYWORDS: [&str; 10] = ["y", "n", "yes", "no", "on", "off", "true", "false", ".inf", ".nan"];

/// Parses the first documents, of which empty ones do not count.
pub(super) fn documents<T: DeserializeOwned>(
    bytes: &[u8],
    repeated_keys: DuplicateKeyPolicy,
    at_most: usize,
) -> Vec<Result<T, String>> {
    let text = match decode(bytes) {
        Ok(text) if text.contains('\0') => {
            return vec![Err(
                "it has NUL characters; if it is UTF-16, it needs a byte order mark".into()
            )];
        }
        Ok(text) => text,
        Err(fault) => return vec![Err(format!("it {fault}"))],
    };
    if let Ok(document) = serde_json::from_str(&text) {
        return vec![Ok(document)];
    }
    let options = serde_saphyr::options! {
        duplicate_keys: repeated_keys,
        bom_inside_document_as_content: true,
        emit_comments: false,
        with_snippet: false,
        // These limits fit the largest real file, and leave no room for aliases to expand it
        // further.
        budget: serde_saphyr::budget! {
            max_nodes: 2_000_000,
            max_events: 3_000_000,
            max_total_scalar_bytes: 64 << 20,
            enforce_alias_anchor_ratio: false,
        },
    };
    let quoted = quote_lookalikes(&text);
    serde_saphyr::read_with_options(&mut quoted.as_bytes(), options)
        .take(at_most)
        .map(|document| document.map_err(|error| describe(&error, &text)))
        .collect()
}

/// kubectl writes without quotes whatever Go's parser reads back as text. This quotes what
/// serde-saphyr, which has no setting for it, would take for something else.
fn quote_lookalikes(text: &str) -> String {
    let (mut quoted, mut copied) = (String::with_capacity(text.len()), 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let Event::Scalar(value, ScalarStyle::Plain, _, None) = event
            && is_lookalike(&value)
            && let Some(range) = span.byte_range()
            && let Some(before) = text.get(copied..range.start)
        {
            quoted.extend([before, "'", &value, "'"]);
            copied = range.end;
        }
    }
    quoted + text.get(copied..).unwrap_or_default()
}

/// Go takes for text a number that is too large for a float, such as the commit hash `7234e561`,
/// and a keyword that is not spelled as one of `off`, `Off` and `OFF`.
fn is_lookalike(value: &str) -> bool {
    let word = value.trim_start_matches(['+', '-']);
    if KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(word)) {
        let mut later_letters = word.trim_start_matches('.').chars().skip(1);
        return word != word.to_ascii_uppercase() && later_letters.any(char::is_uppercase);
    }
    value.replace('_', "").parse().is_ok_and(f64::is_infinite)
}

fn describe(error: &YamlError, text: &str) -> String {
    let fault = fault_of(error);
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

fn fault_of(error: &YamlError) -> String {
    match error.without_snippet() {
        YamlError::DuplicateMappingKey { key: Some(key), .. } => {
            return format!("the key {key:?} is repeated; keep one");
        }
        YamlError::SerdeUnknownField { field, expected, .. } => {
            return format!("{field:?} is not a field here; use one of {}", expected.join(", "));
        }
        YamlError::SerdeMissingField { field, .. } => return format!("{field} is not set"),
        // These are Fleetwatch's own, from the types that check their text.
        YamlError::Message { msg, .. } => msg,
        YamlError::Unexpected { expected: "sequence start", .. } => {
            "expected a list, such as [a, b]"
        }
        YamlError::Unexpected { expected: "mapping start", .. } => {
            "expected a mapping of keys to values"
        }
        YamlError::Unexpected { expected: "string scalar", .. } => {
            "expected text; if that is what it is, put it in quotes"
        }
        YamlError::NullIntoString { .. } => "a value is missing; for empty text, write \"\"",
        YamlError::NonFiniteFloat { .. } => "a value that looks like a number needs quotes",
        YamlError::BinaryNotUtf8 { .. }
        | YamlError::TaggedScalarCannotDeserializeIntoString { .. } => {
            "a tag, such as !!binary, is not supported here; remove it"
        }
        YamlError::UnknownAnchor { .. } => STAR,
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasError { .. } => {
            "it is nested too deeply, or its aliases are misplaced or expand too far"
        }
        YamlError::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(error) => syntax_fault(error.kind()),
            _ => "malformed YAML",
        },
        _ => "malformed YAML",
    }
    .to_owned()
}

fn syntax_fault(kind: &ErrorKind) -> &'static str {
    match kind {
        ErrorKind::MissingAnchorOrAliasName => STAR,
        ErrorKind::UnclosedQuotedScalar | ErrorKind::InvalidQuotedScalarIndent => {
            "a quote is not closed"
        }
        ErrorKind::UnclosedFlowCollection { .. }
        | ErrorKind::MismatchedFlowCollectionEnd { .. }
        | ErrorKind::UnexpectedEofFlowSequence
        | ErrorKind::UnexpectedEofFlowMapping => "a bracket or a brace is not closed",
        ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidQuotedScalarHexEscape => {
            "a backslash begins an escape within double quotes; use single quotes"
        }
        ErrorKind::CommentNotSeparated => "a comment needs a space before its #",
        ErrorKind::InvalidTrailingSingleQuotedScalar
        | ErrorKind::InvalidTrailingDoubleQuotedScalar => {
            "something follows a closing quote; a comment needs a space before its #"
        }
        ErrorKind::PlainScalarStartsWithDashFlowIndicator
        | ErrorKind::BlockEntryInFlowCollection => "a lone - within brackets needs quotes",
        ErrorKind::MappingValueNotAllowed => {
            "a line is indented too far, or a value with a colon needs quotes"
        }
        ErrorKind::ExpectedBlockMappingKey
        | ErrorKind::ExpectedBlockSequenceEntry
        | ErrorKind::InvalidIndentation => "a line is not indented like those before it",
        _ => "malformed YAML",
    }
}

/// Finds characters that get into a line when it is copied from a web page or a chat. Most of them
/// are invisible.
fn pasting_fault(line: &str) -> Option<&'static str> {
    match line.trim_start_matches(' ') {
        line if line.starts_with("```") => Some("a Markdown fence; remove it"),
        line if line.starts_with("//") => Some("a comment must begin with #"),
        line if line.starts_with('\t') => {
            Some("malformed, or indented with a tab where YAML needs spaces")
        }
        line if line.contains('\u{a0}') => Some(NO_BREAK_SPACE),
        _ => None,
    }
}
