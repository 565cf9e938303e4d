//! Regular expressions whose cost is known before they run.

use std::sync::Arc;

use regex_lite::{Regex, RegexBuilder};

/// The sizes of automaton that are tried, in states.
const SIZES: [usize; 3] = [32, 128, 1024];
const STATE_BYTES: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    engine: Engine,
    weight: usize,
}

#[derive(Clone, Debug)]
enum Engine {
    Substring(String),
    Regex(Arc<Regex>),
}

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self, regex_lite::Error> {
        if !text.contains(|c| r"\.+*?()|[]{}^$".contains(c)) {
            return Ok(Self { engine: Engine::Substring(text.to_owned()), weight: 1 });
        }
        let build = |states: usize| {
            let regex = RegexBuilder::new(text).size_limit(states * STATE_BYTES).build()?;
            Ok(Self { engine: Engine::Regex(regex.into()), weight: states })
        };
        let [small, medium, large] = SIZES;
        build(small).or_else(|_| build(medium)).or_else(|_| build(large))
    }

    /// The most steps that it takes for each byte of text.
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    pub(super) fn is_match(&self, text: &str) -> bool {
        match &self.engine {
            Engine::Substring(wanted) => text.contains(wanted),
            Engine::Regex(regex) => regex.is_match(text),
        }
    }
}
