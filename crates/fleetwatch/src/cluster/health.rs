//! Whether a member answers, and which cluster it is.

use std::{sync::Arc, time::SystemTime};

use crate::Error;

/// What the latest request for a sign of life showed. Cheap to clone, and never changes.
///
/// ```
/// # fn example(member: fleetwatch::InformerManager) {
/// if let Some(error) = member.health().error() {
///     println!("{} is not ready: {error}", member.name());
/// }
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// `None` until the first attempt has ended.
    verdict: Option<Result<(), Error>>,
    since: SystemTime,
    cluster_id: Option<Arc<str>>,
    is_current: bool,
}

impl Health {
    pub(super) fn unknown() -> Self {
        Self { verdict: None, since: SystemTime::now(), cluster_id: None, is_current: false }
    }

    /// The health of a member that has yet to be probed again. Only the cluster's ID is kept.
    pub(super) fn untried(&self) -> Self {
        Self { cluster_id: self.cluster_id.clone(), ..Self::unknown() }
    }

    /// Sets the ID of the cluster that the next probe should find.
    pub(super) fn expect(&mut self, cluster_id: Option<Arc<str>>) {
        self.cluster_id = cluster_id;
    }

    /// The health after `probe`. If the probe could not read the cluster's ID, the last known ID is
    /// kept.
    pub(super) fn after(&self, probe: &Result<Option<Arc<str>>, Error>) -> Self {
        let verdict = probe.as_ref().map(drop).map_err(Error::clone);
        let same = self.verdict.as_ref().map(Result::is_ok) == Some(verdict.is_ok());
        Self {
            verdict: Some(verdict),
            since: if same { self.since } else { SystemTime::now() },
            cluster_id: probe.clone().ok().flatten().or_else(|| self.cluster_id.clone()),
            is_current: true,
        }
    }

    pub(super) fn outdate(&mut self) {
        self.is_current = false;
    }

    /// Whether the member's present address and credentials have been tried. Until then, this
    /// describes the previous ones, if any.
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    /// Whether the server answers and accepts the credentials.
    pub fn is_ready(&self) -> bool {
        matches!(self.verdict, Some(Ok(())))
    }

    /// Why it is not ready. Before the first attempt has ended there is no error either.
    pub fn error(&self) -> Option<&Error> {
        self.verdict.as_ref()?.as_ref().err()
    }

    /// When it last became ready, or stopped being so.
    pub fn since(&self) -> SystemTime {
        self.since
    }

    /// The UID of the namespace `kube-system`, if the credentials have been allowed to read it.
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }
}
