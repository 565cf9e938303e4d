//! Refuses what the user may not read.

use std::sync::Arc;

use tower::ServiceExt;

use super::{Middleware, Next};
use crate::{
    access::Authorizer,
    backend::Backend,
    body::Reply,
    failure::Failure,
    members::Members,
    request::{Action, Authenticated, ReadOptions, RequestInfo, Selection, View},
};

pub(crate) struct Authorize {
    pub(crate) authorizer: Arc<Authorizer>,
    /// It tells what a name with an `@` means.
    pub(crate) backend: Arc<dyn Backend>,
}

impl Middleware for Authorize {
    type Request = Authenticated;
    type Passed = Authenticated;

    async fn call(
        &self,
        mut known: Authenticated,
        next: Next<Authenticated>,
    ) -> Result<Reply, Failure> {
        let (authorizer, identity) = (&self.authorizer, &known.identity);
        let RequestInfo { verb, selection, action } = &mut known.request.info;
        match action {
            Action::Read(options) => {
                // This comes first, so that no refusal tells which members and objects there are.
                authorizer
                    .authorize(identity, &selection.members, &options.attributes(*verb, selection))
                    .await?;
                if self.names_a_member(selection, options) {
                    selection.qualify();
                    known.request.findings.selection.get_or_init(|| selection.clone());
                    authorizer
                        .authorize(
                            identity,
                            &selection.members,
                            &options.attributes(*verb, selection),
                        )
                        .await?;
                }
                options.may_read_fleet = options.command.follows_names()
                    && authorizer.authorize_members(identity, &Members::default()).await.is_ok();
            }
            // Anyone known may see what the fleet caches, but not which members it has.
            Action::Health | Action::Discovery(..) if selection.view.member().is_some() => {
                authorizer.authorize_members(identity, &selection.members).await?;
            }
            Action::Health | Action::Discovery(..) | Action::Review(_) | Action::Refuse(..) => {}
        }
        next.oneshot(known).await
    }
}

impl Authorize {
    /// Whether a request in the fleet view has a name of the form `NAME@CLUSTER`. An object's own
    /// name can have an `@` too, as those of role bindings do, and then that object is meant.
    fn names_a_member(&self, selection: &Selection, options: &ReadOptions) -> bool {
        let Selection { view, members, namespace, name, .. } = selection;
        let is_member = |suffix: &str| members.contains(suffix) && self.backend.has_member(suffix);
        let is_own_name = |name: &str| {
            let snapshot = self.backend.snapshot(options.wanted(selection, true));
            snapshot.is_some_and(|snapshot| !snapshot.copies(namespace.as_deref(), name).is_empty())
        };
        *view == View::Fleet
            && selection.name_suffixes().any(is_member)
            && !name.as_deref().is_some_and(|name| name.contains('@') && is_own_name(name))
    }
}
