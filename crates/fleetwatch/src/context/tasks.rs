//! The owner of background tasks.

use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFutureOwned},
    task::TaskTracker,
};

use super::sockets::Sockets;

/// Tasks that are cancelled together and can be waited for, and the count of their sockets.
#[derive(Clone, Debug)]
pub(crate) struct Tasks {
    token: CancellationToken,
    own: TaskTracker,
    parent: Option<TaskTracker>,
    /// Kept so that handles can be used, and dropped, on threads outside the runtime.
    runtime: Option<Handle>,
    sockets: Sockets,
}

impl Tasks {
    pub(crate) fn new() -> Self {
        let (token, own) = (CancellationToken::new(), TaskTracker::new());
        Self {
            token,
            own,
            parent: None,
            runtime: Handle::try_current().ok(),
            sockets: Sockets::new(usize::MAX),
        }
    }

    /// Limits the sockets that these tasks and their children hold.
    pub(crate) fn max_sockets(self, limit: usize) -> Self {
        Self { sockets: Sockets::new(limit), ..self }
    }

    pub(crate) fn sockets(&self) -> &Sockets {
        &self.sockets
    }

    /// Tasks that can be cancelled alone, and that this owner also cancels and waits for.
    pub(crate) fn child(&self) -> Self {
        Self {
            token: self.token.child_token(),
            own: TaskTracker::new(),
            parent: Some(self.own.clone()),
            runtime: Some(self.runtime()),
            sockets: self.sockets.clone(),
        }
    }

    pub(crate) fn has_parent(&self) -> bool {
        self.parent.is_some()
    }

    /// Panics if there is no runtime, neither now nor when the owner was made.
    pub(crate) fn runtime(&self) -> Handle {
        self.runtime.clone().unwrap_or_else(Handle::current)
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let tracked = (self.own.token(), self.parent.as_ref().map(TaskTracker::token));
        let (cancelled, task) = (self.cancelled(), Box::pin(task));
        self.runtime().spawn(async move {
            let _tracked = tracked;
            tokio::select! {
                biased;
                () = cancelled => {}
                () = task => {}
            }
        })
    }

    pub(crate) fn cancel(&self) {
        self.token.cancel();
        self.own.close();
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.token.is_cancelled()
    }

    pub(crate) fn cancelled(&self) -> WaitForCancellationFutureOwned {
        self.token.clone().cancelled_owned()
    }

    /// Returns once [`cancel`](Self::cancel) has been called and every task has been dropped.
    pub(crate) async fn finished(&self) {
        self.own.wait().await;
    }
}
