//! What the transports of one registry have in common.

use std::sync::Arc;

use super::{credentials::Issuers, dial::DialSettings};
use crate::{
    Options,
    context::{Tasks, TimerAlignment},
};

/// Clones share the issuers and the system's certificate authorities.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) timer_alignment: TimerAlignment,
    pub(super) dial: DialSettings,
    pub(super) issuers: Arc<Issuers>,
}

impl Settings {
    /// Plugins always run among `tasks`, even for a copy that is [owned by](Self::owned_by) one
    /// member, since several members may wait for one run.
    pub(crate) fn new(options: &Options, tasks: &Tasks) -> Self {
        let dial = DialSettings::new(options, tasks);
        let issuers = Arc::new(Issuers::new(options.exec_timeout, dial.clone()));
        Self { timer_alignment: dial.timer_alignment, dial, issuers }
    }

    /// The same, for transports that end when `tasks` is cancelled.
    pub(crate) fn owned_by(&self, tasks: &Tasks) -> Self {
        Self { dial: DialSettings { tasks: tasks.clone(), ..self.dial.clone() }, ..self.clone() }
    }
}
