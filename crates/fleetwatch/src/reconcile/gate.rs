//! Which clusters' keys this replica may run: those of its own members, and only while it leads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use tokio::time::sleep;

use crate::{
    Election,
    context::{Fence, Tasks, Work},
    informer::Host,
};

/// Members are often gained many at a time, and each gain looks at every related object.
const GAIN_SPACING: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Gate {
    tasks: Tasks,
    members: Arc<Fence>,
    leader: Option<Arc<Fence>>,
}

/// What the replica has just become responsible for. Its keys were dropped until now, so they have
/// to be triggered again.
pub(crate) enum Gain {
    Leadership,
    Members(BTreeSet<String>),
}

impl Gate {
    pub(crate) fn new(host: &Host, leader: Option<&Election>) -> Self {
        Self {
            tasks: host.tasks.clone(),
            members: Arc::clone(&host.context.fence),
            leader: leader.map(|election| Arc::clone(election.fence())),
        }
    }

    pub(super) fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    pub(crate) fn admits(&self, cluster: &str) -> bool {
        self.leader.as_ref().is_none_or(|leader| leader.admits(Election::LEADER))
            && self.members.admits(cluster)
    }

    /// `None` if the run was not admitted, or was cancelled.
    pub(super) async fn guard<F: Future>(&self, cluster: &str, run: F) -> Option<F::Output> {
        let run = self.members.guard(cluster, Work::Run, run);
        match &self.leader {
            Some(leader) => leader.guard(Election::LEADER, Work::Run, run).await?,
            None => run.await,
        }
    }

    pub(crate) fn gains(&self) -> BoxStream<'static, Gain> {
        let gained = |fence: &Arc<Fence>| {
            let (changes, fence) = (fence.changes(&self.tasks), Arc::clone(fence));
            changes.filter_map(move |mut names| {
                names.retain(|name| fence.admits(name));
                ready((!names.is_empty()).then_some(names))
            })
        };
        let leadership =
            stream::iter(self.leader.as_ref().map(gained)).flatten().map(|_| Gain::Leadership);
        let members =
            stream::unfold((gained(&self.members), Duration::ZERO), async |(mut gains, pause)| {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                Some((Gain::Members(gains.next().await?), (gains, GAIN_SPACING)))
            });
        stream::select(leadership, members).boxed()
    }
}

impl Gain {
    pub(super) fn includes(&self, cluster: &str) -> bool {
        match self {
            Self::Leadership => true,
            Self::Members(names) => names.contains(cluster),
        }
    }
}
