//! How far the list of members can be trusted.

use crate::{Error, Reason};

#[derive(Clone, Debug, Default)]
pub(crate) enum Membership {
    #[default]
    Known,
    /// Some source has yet to finish its first load.
    Loading(Error),
    /// Every source has answered, but one could not be read in full.
    Incomplete(Error),
    Stopped,
}

impl Membership {
    /// Why there may be other members.
    pub(crate) fn error(&self) -> Option<Error> {
        match self {
            Self::Known => None,
            Self::Loading(error) | Self::Incomplete(error) => Some(error.clone()),
            Self::Stopped => Some(Error::new(Reason::Stopped, "the caches have been stopped")),
        }
    }

    /// Whether every source has answered, so that waiting longer would help only if a failure is
    /// repaired.
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self, Self::Known | Self::Incomplete(_))
    }

    /// The membership for a question about one known member. Other members that may be missing do
    /// not affect such a question.
    pub(crate) fn of_known_member(self) -> Self {
        match self {
            Self::Incomplete(_) => Self::Known,
            other => other,
        }
    }
}
