//! `cluster-manager join --refresh`: new roles for a member, with all that it was joined with.
//!
//! The first join's arguments are recorded nowhere. They are read back from what it made, which
//! also keeps whatever has been changed since. The `MemberCluster` is never written.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Namespace;

use super::{
    Member, Membership,
    account::{self, Account, Granted},
    rights::Scope,
    stored::Stored,
};
use crate::{remote::Remote, terminal};

pub(super) struct Refresh {
    account: Account,
    /// The hub's kubeconfig, if it has the account's token and not credentials of the user's own.
    stored: Option<Stored>,
    widening: Option<String>,
}

impl Refresh {
    /// Reads both clusters, and changes nothing. `None` if the member has no account to renew.
    pub(super) async fn plan(membership: &Membership, member: &Member) -> Result<Option<Self>> {
        let name = &membership.name;
        let (entry, record) = membership
            .existing()
            .await?
            .with_context(|| format!("{name} is not a member; join it without --refresh"))?;
        ensure!(
            record.is_of(member),
            "that context is not the cluster that was joined as {name}, at {}; nothing was changed",
            record.server
        );
        let Some(path) = record.account else { return Ok(None) };
        ensure!(
            path == account::path(membership),
            "the hub namespace has been made anew since {name} was joined, so it needs another \
             account; repeat the first join, with all its arguments"
        );
        let stored = Stored::read(membership).await?;
        ensure!(
            stored.is_some() || entry.spec.kubeconfig_secret_ref.name != membership.secret_name(),
            "the hub has lost the kubeconfig of {name}, and with it the member's address; repeat \
             the first join, with all its arguments"
        );
        let stored = stored.filter(|stored| stored.is_for(&path));
        let granted = Granted::read(membership, &member.remote).await?;
        if granted.extras.is_none() {
            if stored.is_none() {
                return Ok(None);
            }
            terminal::note(
                "warning: the account's role is gone, and is made again without Secrets and \
                 pass-through; if it had those, repeat the first join",
            );
        }

        let scope = scope(granted.scope.as_ref(), &entry.spec.namespaces);
        let scope = without_missing_namespaces(scope, &member.remote).await?;
        let bound = granted.scope.unwrap_or(Scope::Namespaces(BTreeSet::new()));
        let widening = bound.widening_to(&scope);
        let extras = granted.extras.unwrap_or_default();
        let account = Account::plan(membership, member, &scope, &extras).await?;
        Ok(Some(Self { account, stored, widening }))
    }

    /// A warning, if the role has to be bound where it is not bound now.
    pub(super) fn widening(&self) -> Option<String> {
        self.widening.clone()
    }

    pub(super) fn yaml(&self) -> Result<String> {
        self.account.yaml()
    }

    /// The hub gets another token only if the one that it has was revoked or is short-lived.
    pub(super) async fn apply(&self, membership: &Membership, member: &Member) -> Result<()> {
        let Some(stored) = &self.stored else {
            return self.account.grant(membership, &member.remote).await.map(drop);
        };
        let token = self.account.establish(membership, member).await?;
        if let Some(kubeconfig) = stored.with_token(&token).await? {
            membership.hub.apply(&membership.secret(Some(kubeconfig))).await?;
        }
        Ok(())
    }
}

/// The bindings count first, so that an edit in the hub cannot end a confinement. The namespaces
/// that the hub `watches` are added, because one that was deleted and made again has no binding.
fn scope(bound: Option<&Scope>, watches: &[String]) -> Scope {
    match bound {
        Some(Scope::Cluster) => Scope::Cluster,
        Some(Scope::Namespaces(bound)) => {
            Scope::Namespaces(bound.iter().chain(watches).cloned().collect())
        }
        None => Scope::named(watches),
    }
}

async fn without_missing_namespaces(scope: Scope, member: &Remote) -> Result<Scope> {
    let Scope::Namespaces(namespaces) = scope else { return Ok(scope) };
    let mut usable = BTreeSet::new();
    for name in namespaces {
        let found = member.get::<Namespace>(None, &name).await?;
        if found.is_some_and(|found| found.metadata.deletion_timestamp.is_none()) {
            usable.insert(name);
        } else {
            terminal::note(&format!(
                "warning: the member has no namespace {name} any more; refresh again if it returns"
            ));
        }
    }
    Ok(Scope::Namespaces(usable))
}
