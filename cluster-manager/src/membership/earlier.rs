//! What an earlier `join` has left, and what a repeated one would widen or drop.

use fleetwatch_hub::MemberCluster;
use kube::ResourceExt;

use super::{
    account::Granted,
    entry::{self, Record},
    rights::{Extras, Scope},
    stored::Stored,
};

/// Any part may be there without the others, as after a `leave` that changed only the hub.
pub(super) struct ExistingJoin {
    pub(super) entry: Option<(MemberCluster, Record)>,
    pub(super) granted: Granted,
    pub(super) stored: Option<Stored>,
}

/// What the arguments of a `join` come to.
pub(super) struct RequestedJoin<'a> {
    /// As the hub would have it afterwards.
    pub(super) entry: &'a MemberCluster,
    pub(super) scope: &'a Scope,
    pub(super) extras: &'a Extras,
    pub(super) own_credentials: bool,
    pub(super) names_server: bool,
}

impl ExistingJoin {
    /// There are none for a first `join`, nor for one that only narrows rights or adds labels.
    pub(super) fn warnings(&self, asked: &RequestedJoin<'_>) -> Vec<String> {
        let changes = [
            self.wider_scope(asked),
            self.gained_secrets(asked),
            self.gained_streams(asked),
            self.replaced_account(asked),
            self.dropped_server(asked),
            self.dropped_labels(asked),
        ];
        let mut warnings: Vec<_> = changes.into_iter().flatten().collect();
        if !warnings.is_empty() && self.entry.is_some() {
            warnings.push("to renew only the roles, use join --refresh instead".to_owned());
        }
        warnings
    }

    /// The account's bindings and the hub's watches each confine a member, and either can widen.
    fn wider_scope(&self, asked: &RequestedJoin<'_>) -> Option<String> {
        let watched = self.entry.as_ref().map(|(entry, _)| Scope::named(&entry.spec.namespaces));
        let bound = self.granted.scope.as_ref().or(watched.as_ref())?;
        let will_watch = Scope::named(&asked.entry.spec.namespaces);
        bound.widening_to(asked.scope).or_else(|| watched.as_ref()?.widening_to(&will_watch))
    }

    fn gained_secrets(&self, asked: &RequestedJoin<'_>) -> Option<String> {
        let lacks_them =
            self.granted.extras.as_ref().map_or(self.entry.is_some(), |own| !own.secrets);
        (asked.extras.secrets && lacks_them).then(|| "this lets the hub read Secrets".to_owned())
    }

    fn gained_streams(&self, asked: &RequestedJoin<'_>) -> Option<String> {
        let so_far = entry::streams(&self.entry.as_ref()?.0);
        let gained = Vec::from_iter(asked.extras.streams.difference(&so_far).map(|own| own.name()));
        (!gained.is_empty()).then(|| {
            format!("this lets the hub's users open streams to pods: {}", gained.join(", "))
        })
    }

    fn replaced_account(&self, asked: &RequestedJoin<'_>) -> Option<String> {
        let account = self.entry.as_ref()?.1.account.as_ref()?;
        (asked.own_credentials && self.stored.as_ref()?.is_for(account)).then(|| {
            format!("this gives the hub your own credentials in place of the account {account}")
        })
    }

    fn dropped_server(&self, asked: &RequestedJoin<'_>) -> Option<String> {
        let (record, server) = (&self.entry.as_ref()?.1, self.stored.as_ref()?.server()?);
        (server != record.server && !asked.names_server).then(|| {
            format!("this drops the address {server}, at which the hub reaches the member")
        })
    }

    fn dropped_labels(&self, asked: &RequestedJoin<'_>) -> Option<String> {
        let present = self.entry.as_ref()?.0.labels().iter();
        let dropped = present.filter(|(key, _)| !asked.entry.labels().contains_key(*key));
        let dropped: Vec<_> = dropped.map(|(key, value)| format!("{key}={value}")).collect();
        (!dropped.is_empty()).then(|| {
            format!("this drops labels that WatchTargets may select by: {}", dropped.join(", "))
        })
    }
}
