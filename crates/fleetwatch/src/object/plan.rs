//! A projection in the form that the scanner follows: what to do with each key on the way down.

use super::{Projection, json};

/// The fields that name one version of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Name,
    Namespace,
    Uid,
    ResourceVersion,
}

impl Field {
    pub(super) const ALL: [Self; 4] =
        [Self::Name, Self::Namespace, Self::Uid, Self::ResourceVersion];

    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Namespace => "namespace",
            Self::Uid => "uid",
            Self::ResourceVersion => "resourceVersion",
        }
    }
}

/// What to do with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Keep,
    Drop,
    /// Keep it, and note its text.
    Identify(Field),
    /// Keep it, and note where it is.
    Labels,
    /// Decide member by member, with the rules at this index.
    Enter(usize),
}

#[derive(Debug)]
pub(super) struct Plan {
    levels: Vec<Rules>,
}

#[derive(Debug)]
struct Rules {
    named: Vec<(Box<str>, Action)>,
    others: Action,
}

impl Plan {
    pub(super) const ROOT: usize = 0;
    pub(super) const METADATA: usize = 1;

    pub(super) fn new(projection: &Projection) -> Self {
        // Lists leave out kind and apiVersion, and metadata-only replies have the wrong ones. So they
        // are never stored, which also makes an object's digest the same wherever it came from.
        let root = Rules {
            named: vec![
                ("metadata".into(), Action::Enter(Self::METADATA)),
                ("kind".into(), Action::Drop),
                ("apiVersion".into(), Action::Drop),
            ],
            others: if projection.is_metadata_only() { Action::Drop } else { Action::Keep },
        };
        let mut named = Vec::from(Field::ALL.map(|f| (f.key().into(), Action::Identify(f))));
        named.push(("labels".into(), Action::Labels));
        if !projection.keeps_managed_fields() {
            named.push(("managedFields".into(), Action::Drop));
        }
        let mut plan = Self { levels: vec![root, Rules { named, others: Action::Keep }] };
        for path in projection.dropped_fields().flat_map(json::segments) {
            plan.drop_path(path);
        }
        plan
    }

    /// What to do with a member. `key` is `None` if it is not valid text, and so matches no rule.
    pub(super) fn action(&self, level: usize, key: Option<&str>) -> Action {
        let rules = &self.levels[level];
        let rule = rules.named.iter().find(|(name, _)| Some(&**name) == key);
        rule.map_or(rules.others, |(_, action)| *action)
    }

    fn drop_path(&mut self, path: impl Iterator<Item = impl AsRef<str>>) {
        let mut path = path.peekable();
        let mut level = Self::ROOT;
        while let Some(segment) = path.next() {
            let key = segment.as_ref();
            if path.peek().is_none() {
                self.levels[level].named.push((key.into(), Action::Drop));
            } else if let Action::Enter(inner) = self.action(level, Some(key)) {
                level = inner;
            } else {
                let inner = self.levels.len();
                self.levels.push(Rules { named: Vec::new(), others: Action::Keep });
                self.levels[level].named.push((key.into(), Action::Enter(inner)));
                level = inner;
            }
        }
    }
}
