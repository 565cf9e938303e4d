//! The matcher against a model that works on trees, and remembers nothing between objects.

use fastrand::Rng;
use serde_json::{Value as Tree, json};

use super::matcher;
use crate::{Projection, object::fixtures};

const KEYS: [&str; 3] = ["a", "b", "c"];
const WORDS: [&str; 6] = ["x", "xy", "y", "7", "12", "a,b"];

#[derive(Clone, Copy)]
enum Step {
    Key(&'static str),
    Each,
    Index(usize),
    Where(&'static str, &'static str),
}

struct Term {
    steps: Vec<Step>,
    operator: &'static str,
    words: [&'static str; 2],
    bound: i64,
}

fn tree(random: &mut Rng, depth: usize) -> Tree {
    match random.u8(..if depth == 0 { 5 } else { 16 }) {
        0 => Tree::Null,
        1 | 2 => json!(random.i64(5..14)),
        3 | 4 => json!(random.choice(WORDS)),
        5..9 => (0..random.usize(..4)).map(|_| tree(random, depth - 1)).collect(),
        _ => KEYS[random.usize(..2)..].iter().map(|key| (*key, tree(random, depth - 1))).collect(),
    }
}

/// Replaces one part, which is most often a leaf.
fn vary(random: &mut Rng, value: &mut Tree) {
    let mut parts: Vec<_> = match value {
        Tree::Array(all) => all.iter_mut().collect(),
        Tree::Object(all) => all.values_mut().collect(),
        _ => Vec::new(),
    };
    match parts.is_empty() || random.u8(..12) == 0 {
        true => *value = tree(&mut random.fork(), usize::from(random.u8(..8) == 0)),
        false => vary(&mut random.fork(), parts.swap_remove(random.usize(..parts.len()))),
    }
}

impl Term {
    /// Its path follows `example` for the most part.
    fn new(random: &mut Rng, example: &Tree) -> Self {
        let (mut steps, mut node) = (Vec::new(), example);
        while (node.is_array() || node.is_object() || random.u8(..8) == 0) && random.u8(..12) > 0 {
            let (key, word) = (random.choice(KEYS).unwrap(), random.choice(WORDS).unwrap());
            let on_array =
                [Step::Each, Step::Each, Step::Index(random.usize(..3)), Step::Where(key, word)];
            let is_array = node.is_array() != (random.u8(..12) == 0);
            steps.push(if is_array { random.choice(on_array).unwrap() } else { Step::Key(key) });
            node = if is_array { &node[0] } else { &node[key] };
        }
        let operators = ["", "!", "=", "!=", "in", "notin", "~=", "!~", "<", ">="];
        let words = [(); 2].map(|()| random.choice(WORDS).unwrap());
        Self { steps, operator: random.choice(operators).unwrap(), words, bound: random.i64(5..14) }
    }

    fn text(&self) -> String {
        let steps = self.steps.iter().map(|step| match step {
            Step::Key(key) => format!(".{key}"),
            Step::Each => "[*]".to_owned(),
            Step::Index(index) => format!("[{index}]"),
            Step::Where(key, word) => format!("[?(@.{key}=='{word}')]"),
        });
        let (path, [one, other]) = (format!("spec{}", String::from_iter(steps)), self.words);
        match self.operator {
            sign @ ("" | "!") => format!("{sign}{path}"),
            sign @ ("in" | "notin") => format!("{path} {sign} ('{one}', '{other}')"),
            sign @ ("<" | ">=") => format!("{path}{sign}{}", self.bound),
            sign @ ("~=" | "!~") => format!("{path}{sign}'^{one}'"),
            sign => format!("{path} {sign} '{one}'"),
        }
    }

    fn holds(&self, spec: &Tree) -> bool {
        let mut nodes = vec![spec];
        for step in &self.steps {
            let elements = nodes.iter().filter_map(|node| node.as_array()).flatten();
            nodes = match *step {
                Step::Key(key) => nodes.iter().filter_map(|node| node.get(key)).collect(),
                Step::Index(index) => nodes.iter().filter_map(|node| node.get(index)).collect(),
                Step::Each => elements.collect(),
                Step::Where(key, word) => elements.filter(|node| node[key] == word).collect(),
            };
        }
        nodes.retain(|node| !node.is_null());
        let flat =
            nodes.iter().flat_map(|node| node.as_array().cloned().unwrap_or(vec![(*node).clone()]));
        let text = |node: Tree| node.as_str().map_or_else(|| node.to_string(), str::to_owned);
        let mut texts = flat.filter(|node| !node.is_null()).map(text);
        let any = match self.operator {
            "" | "!" => !nodes.is_empty(),
            "=" | "!=" => texts.any(|text| text == self.words[0]),
            "in" | "notin" => texts.any(|text| self.words.contains(&&*text)),
            "~=" | "!~" => texts.any(|text| text.starts_with(self.words[0])),
            "<" => texts.any(|text| text.parse().is_ok_and(|own: i64| own < self.bound)),
            _ => texts.any(|text| text.parse().is_ok_and(|own: i64| own >= self.bound)),
        };
        any != ["!", "!=", "notin", "!~"].contains(&self.operator)
    }
}

#[test]
fn a_matcher_agrees_with_the_model_on_each_of_many_similar_objects() {
    let mixed = std::cell::Cell::new(0);
    fixtures::for_seeds(1500, |random| {
        let first = json!({"a": tree(random, 2), "b": tree(random, 3)});
        let terms = Vec::from_iter((0..random.usize(1..3)).map(|_| Term::new(random, &first)));
        let query = Vec::from_iter(terms.iter().map(Term::text)).join(",");
        let (mut matcher, mut packer) = (matcher(&query), fixtures::packer(Projection::default()));
        // Without it, no patch would be worth having.
        let padding = String::from_iter((0..300).map(|_| random.alphanumeric()));
        let (mut kept, mut outcomes) = (Vec::new(), [false; 2]);
        for number in 0..20 {
            let mut spec = first.clone();
            (0..number % 3).for_each(|_| vary(random, &mut spec));
            let json =
                json!({"metadata": {"name": format!("a-{number}")}, "spec": spec, "z": padding});
            let object = packer.pack_json(json.to_string().as_bytes()).unwrap();
            let expected = terms.iter().all(|term| term.holds(&spec));
            assert_eq!(matcher.matches(&object), Ok(expected), "{query} on {spec}");
            outcomes[usize::from(expected)] = true;
            kept.push(object);
        }
        mixed.set(mixed.get() + usize::from(outcomes == [true; 2]));
    });
    assert!(mixed.get() > 200, "only {} queries told their objects apart", mixed.get());
}
