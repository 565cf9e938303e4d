//! Refuses what the user may not read, and leaves out the members that the user may not see.

use std::sync::Arc;

use tower::ServiceExt;

use super::{Middleware, Next};
use crate::{
    access::{Authorizer, Extent, Right},
    backend::Backend,
    body::Reply,
    failure::{Failure, unless_forbidden},
    handlers::Reads,
    identity::Identity,
    members::{Members, Visibility},
    request::{
        Action, AuditDetails, Authenticated, ReadOptions, RequestInfo, Selection, Verb, View,
    },
    roster,
};

pub(crate) struct Authorize {
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) backend: Arc<dyn Backend>,
    /// It tells what a name with an `@` means.
    pub(crate) reads: Arc<Reads>,
}

impl Middleware for Authorize {
    type Request = Authenticated;
    type Passed = Authenticated;

    async fn call(
        &self,
        mut known: Authenticated,
        next: Next<Authenticated>,
    ) -> Result<Reply, Failure> {
        let (identity, audit_details) = (&known.identity, &*known.request.audit_details);
        let RequestInfo { verb, mut selection, action } = known.request.info;
        let action = match action {
            Action::Read(options) if roster::answers(&*self.backend, &options.target.resource) => {
                let extent = selection.view.extent();
                self.restrict(identity, Right::Know, &mut selection.members, extent).await?;
                Action::ReadMembers(options)
            }
            Action::Read(mut options) => {
                self.restrict_read(identity, verb, &mut selection, &options, audit_details).await?;
                if options.command.follows_names() {
                    let (right, mut fleet) = (options.right(verb, &selection), Members::default());
                    let decision = self.restrict(identity, right, &mut fleet, Extent::Any).await;
                    options.fleet = unless_forbidden(decision)?.map(|()| fleet);
                }
                Action::Read(options)
            }
            // This is refused anyway. Only a user who may get the object learns where it is.
            Action::AskMember(options) => {
                let read = self.restrict_read(
                    identity,
                    Verb::Get,
                    &mut selection,
                    &options,
                    audit_details,
                );
                if read.await.is_err() {
                    selection.members.visibility = Visibility::Partial(Arc::default());
                }
                Action::AskMember(options)
            }
            // It has the schemas of all that a member serves, cached or not.
            action @ Action::OpenApi(_) => {
                self.restrict(identity, Right::Know, &mut selection.members, Extent::Any).await?;
                action
            }
            // Anyone known may see what the fleet caches, but not which members it has.
            action @ (Action::Health | Action::Discovery(..))
                if selection.view.member().is_some() =>
            {
                self.restrict(identity, Right::Know, &mut selection.members, Extent::Every).await?;
                action
            }
            // The next layer decides on streams.
            action @ (Action::Health
            | Action::Discovery(..)
            | Action::Review(_)
            | Action::ReadMembers(_)
            | Action::Connect(..)
            | Action::Refuse(..)) => action,
        };
        known.request.info = RequestInfo { verb, selection, action };
        next.oneshot(known).await
    }
}

impl Authorize {
    async fn restrict(
        &self,
        identity: &Identity,
        right: Right<'_>,
        members: &mut Members,
        extent: Extent,
    ) -> Result<(), Failure> {
        members.visibility = self.authorizer.authorize(identity, right, members, extent).await?;
        Ok(())
    }

    async fn restrict_read(
        &self,
        identity: &Identity,
        verb: Verb,
        selection: &mut Selection,
        options: &ReadOptions,
        audit_details: &AuditDetails,
    ) -> Result<(), Failure> {
        // The first check comes before any lookup, so that no refusal tells what there is.
        loop {
            let (right, extent) = (options.right(verb, selection), selection.view.extent());
            let decision = self.authorizer.authorize(identity, right, &selection.members, extent);
            selection.members.visibility = decision.await?;
            if !self.names_a_member(selection, options, identity).await {
                return Ok(());
            }
            selection.qualify();
            audit_details.selection.get_or_init(|| selection.clone());
        }
    }

    /// Whether a request in the fleet view has a name of the form `NAME@CLUSTER`. An object's own
    /// name can have an `@` too, as those of role bindings do, and then that object is meant.
    async fn names_a_member(
        &self,
        selection: &Selection,
        options: &ReadOptions,
        identity: &Identity,
    ) -> bool {
        let Selection { view, members, name, .. } = selection;
        *view == View::Fleet
            && selection.name_suffixes().any(|suffix| self.backend.selects(members, suffix))
            && (name.as_deref().is_none_or(|name| !name.contains('@'))
                || self.reads.members_with_name(selection, options, identity).await.is_empty())
    }
}
