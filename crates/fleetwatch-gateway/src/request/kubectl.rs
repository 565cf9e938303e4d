//! What a kubectl command will do with an answer, which it tells in a header.

use http::HeaderMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Command {
    /// `kubectl get`, or a client that does not say. It shows each object that it is given.
    Shows,
    /// It goes on with each object by namespace and name alone, and takes the first that it finds.
    FollowsNames,
    /// As that, and it lists a workload's revisions by the workload's selector.
    FollowsSelectors,
    /// It opens a stream to a pod, under the name that it was shown. Given a workload or a Service,
    /// it takes the first pod of the selector.
    Connects,
    /// Any other, such as `describe`, which asks for each object again.
    Other,
}

impl Command {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let command = headers.get("kubectl-command").and_then(|value| value.to_str().ok());
        // The first word is the program's name, which is not always `kubectl`.
        let mut words = command.unwrap_or_default().split(' ').skip(1);
        match (words.next(), words.next()) {
            (None | Some("get"), _) => Self::Shows,
            (Some("rollout"), Some("history" | "undo")) => Self::FollowsSelectors,
            (Some("wait" | "rollout"), _) => Self::FollowsNames,
            (Some("logs" | "exec" | "attach" | "cp" | "port-forward"), _) => Self::Connects,
            _ => Self::Other,
        }
    }

    pub(crate) fn follows_names(self) -> bool {
        matches!(self, Self::FollowsNames | Self::FollowsSelectors)
    }
}
