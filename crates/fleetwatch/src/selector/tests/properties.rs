//! The canonical forms, against requirements evaluated one by one.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::{FieldSelector, LabelSelector, fields, labels};

const KEYS: [&str; 2] = ["a", "in"];
const VALUES: &[&str] = &["", "x", "notin", "1", "02", "2", "4"];
const FIELD_VALUES: &[&str] = &["", "x", "none", r"\", "=,"];

/// The value of each of `KEYS`.
type Subject = [Option<&'static str>; 2];

#[derive(Clone, Debug)]
struct Requirement {
    key: usize,
    operator: &'static str,
    values: Vec<&'static str>,
    bound: i64,
}

impl Requirement {
    fn label_text(&self) -> String {
        let (key, operator) = (KEYS[self.key], self.operator);
        match operator {
            "" | "!" => format!("{operator}{key}"),
            ">" | "<" => format!("{key}{operator}{}", self.bound),
            "in" | "notin" => format!("{key} {operator} ({})", self.values.join(",")),
            _ => format!("{key}{operator}{}", self.values[0]),
        }
    }

    fn field_text(&self) -> String {
        let value = self.values[0].replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        format!("{}{}{value}", KEYS[self.key], self.operator)
    }

    fn holds(&self, subject: Subject) -> bool {
        let value = subject[self.key];
        let number = value.and_then(|value| value.parse::<i64>().ok());
        match self.operator {
            "" => value.is_some(),
            "!" => value.is_none(),
            ">" => number.is_some_and(|number| number > self.bound),
            "<" => number.is_some_and(|number| number < self.bound),
            "in" => value.is_some_and(|value| self.values.contains(&value)),
            "notin" => value.is_none_or(|value| !self.values.contains(&value)),
            "!=" => value != Some(self.values[0]),
            _ => value == Some(self.values[0]),
        }
    }
}

fn requirements(
    operators: &'static [&'static str],
    values: &'static [&'static str],
) -> impl Strategy<Value = Vec<Requirement>> {
    let values = proptest::sample::subsequence(values, 1..4).prop_shuffle();
    let one = (0..KEYS.len(), select(operators), values, 0..6_i64)
        .prop_map(|(key, operator, values, bound)| Requirement { key, operator, values, bound });
    vec(one, 0..4)
}

fn label_requirements() -> impl Strategy<Value = Vec<Requirement>> {
    requirements(&["", "!", "=", "==", "!=", "in", "notin", ">", "<"], VALUES)
}

fn field_requirements() -> impl Strategy<Value = Vec<Requirement>> {
    requirements(&["=", "==", "!="], FIELD_VALUES)
}

fn text(requirements: &[Requirement], spell: fn(&Requirement) -> String) -> String {
    requirements.iter().map(spell).collect::<Vec<_>>().join(",")
}

fn subjects(values: Vec<Option<&'static str>>) -> Vec<Subject> {
    values.iter().flat_map(|a| values.iter().map(|b| [*a, *b])).collect()
}

fn look_up(subject: Subject, key: &str) -> Option<&'static str> {
    subject[usize::from(key == KEYS[1])]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn label_selectors_keep_their_meaning(left in label_requirements(), right in label_requirements()) {
        let [ours, theirs] = [&left, &right].map(|each| labels(&text(each, Requirement::label_text)));
        let both = ours.clone().and(theirs.clone());
        prop_assert_eq!(&both, &theirs.clone().and(ours.clone()));
        prop_assert_eq!(&both, &labels(&both.to_string()));
        prop_assert!(both.implies(&ours) && both.implies(&theirs));
        let values = VALUES.iter().copied().chain(["other", "0", "3", "9"]).map(Some).chain([None]);
        for subject in subjects(values.collect()) {
            let matches = |selector: &LabelSelector| selector.matches(|key| look_up(subject, key));
            prop_assert_eq!(matches(&both), left.iter().chain(&right).all(|each| each.holds(subject)));
            prop_assert!(!(ours.implies(&theirs) && matches(&ours)) || matches(&theirs));
        }
    }

    #[test]
    fn field_selectors_keep_their_meaning(left in field_requirements(), right in field_requirements()) {
        let [ours, theirs] = [&left, &right].map(|each| fields(&text(each, Requirement::field_text)));
        let both = ours.clone().and(theirs.clone());
        prop_assert_eq!(&both, &theirs.clone().and(ours.clone()));
        prop_assert_eq!(&both, &fields(&both.to_string()));
        prop_assert!(both.implies(&ours) && both.implies(&theirs));
        for subject in subjects(FIELD_VALUES.iter().copied().chain(["other"]).map(Some).collect()) {
            let matches = |selector: &FieldSelector| selector.matches(|key| look_up(subject, key).unwrap());
            prop_assert_eq!(matches(&both), left.iter().chain(&right).all(|each| each.holds(subject)));
            prop_assert!(!(ours.implies(&theirs) && matches(&ours)) || matches(&theirs));
        }
    }

    #[test]
    fn any_text_is_refused_or_survives_display(
        pieces in vec(select(&["a", "1", "in", " ", ",", "=", "!", "(", ")", "<", "\\", "é", "\0"]), 0..8),
    ) {
        let text = pieces.concat();
        if let Ok(selector) = text.parse::<LabelSelector>() {
            prop_assert_eq!(labels(&selector.to_string()), selector);
        }
        if let Ok(selector) = text.parse::<FieldSelector>() {
            prop_assert_eq!(fields(&selector.to_string()), selector);
        }
    }
}
