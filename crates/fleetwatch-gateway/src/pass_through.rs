//! The subresources of pods that a gateway can pass on to members.

use std::{fmt, str::FromStr};

use fleetwatch::{Error, Reason};

/// A kind of stream that [`GatewayBuilder::pass_through`](crate::GatewayBuilder::pass_through) can
/// turn on.
///
/// ```
/// use fleetwatch_gateway::PassThrough;
///
/// assert_eq!("port-forward".parse::<PassThrough>()?, PassThrough::PortForward);
/// # Ok::<(), fleetwatch::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PassThrough {
    /// `kubectl logs`.
    Logs,
    /// `kubectl exec`, `cp` and `attach`.
    Exec,
    /// `kubectl port-forward`.
    PortForward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subresource {
    Log,
    Exec,
    Attach,
    PortForward,
}

impl PassThrough {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Logs, Self::Exec, Self::PortForward];

    /// The [annotation](fleetwatch::Member::annotation) by which a member opts in, where the gateway
    /// has a [hub](crate::GatewayBuilder::hub). Its value is [names](Self::name) joined by commas.
    pub const ANNOTATION: &str = "fleetwatch.dev/pass-through";

    /// `logs`, `exec` or `port-forward`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Logs => "logs",
            Self::Exec => "exec",
            Self::PortForward => "port-forward",
        }
    }

    /// The subresources of pods that it covers, such as `log`.
    pub fn subresources(self) -> impl Iterator<Item = &'static str> {
        let own = Subresource::ALL.into_iter().filter(move |own| own.kind() == self);
        own.map(Subresource::as_str)
    }
}

impl FromStr for PassThrough {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| {
            Error::new(Reason::InvalidInput, format!("{name:?} is not logs, exec or port-forward"))
        })
    }
}

impl fmt::Display for PassThrough {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Subresource {
    pub(crate) const ALL: [Self; 4] = [Self::Log, Self::Exec, Self::Attach, Self::PortForward];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|own| own.as_str() == name)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Exec => "exec",
            Self::Attach => "attach",
            Self::PortForward => "portforward",
        }
    }

    pub(crate) fn kind(self) -> PassThrough {
        match self {
            Self::Log => PassThrough::Logs,
            Self::Exec | Self::Attach => PassThrough::Exec,
            Self::PortForward => PassThrough::PortForward,
        }
    }

    /// The verb that a user needs. A WebSocket opens with a GET, which must not make a shell a read.
    pub(crate) fn verb(self) -> &'static str {
        if self == Self::Log { "get" } else { "create" }
    }

    /// The parameters that are passed on to a member.
    pub(crate) fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Log => &[
                "container",
                "follow",
                "limitBytes",
                "previous",
                "sinceSeconds",
                "sinceTime",
                "stream",
                "tailLines",
                "timestamps",
            ],
            Self::Exec => &["command", "container", "stderr", "stdin", "stdout", "tty"],
            Self::Attach => &["container", "stderr", "stdin", "stdout", "tty"],
            Self::PortForward => &["ports"],
        }
    }
}
