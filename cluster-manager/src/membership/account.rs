//! The read-only ServiceAccount in a member, and its roles.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fleetwatch::{InformerManager, Options};
use k8s_openapi::api::{
    core::v1::{Namespace, Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding, RoleRef, Subject},
};
use kube::{ResourceExt, api::ObjectMeta};

use super::{MANAGED_BY, Member, Membership, rights, token};
use crate::{
    remote::{self, Kind, Remote},
    terminal,
};

/// The accounts of all hubs share it. Whoever can read its Secrets has their rights, so it is not
/// one of the watched namespaces, nor one that a hub's own install would remove.
pub(super) const NAMESPACE: &str = "fleetwatch-access";

const RBAC: &str = "rbac.authorization.k8s.io";

/// The objects to have in the member.
pub(super) struct Account {
    /// `None` if it exists.
    namespace: Option<Namespace>,
    account: ServiceAccount,
    roles: [ClusterRole; 2],
    cluster_bindings: Vec<ClusterRoleBinding>,
    bindings: Vec<RoleBinding>,
    token: Secret,
}

impl Account {
    /// Reads the member, and changes nothing. With no `namespaces`, the account reads them all.
    pub(super) async fn plan(
        membership: &Membership,
        member: &Member,
        namespaces: &BTreeSet<String>,
        secrets: bool,
    ) -> Result<Self> {
        let cluster = &member.remote;
        for namespace in namespaces {
            let found = cluster.get::<Namespace>(None, namespace).await?;
            ensure!(found.is_some(), "the member has no namespace {namespace}");
        }
        let described =
            fleetwatch::Member::new(membership.name.as_str(), member.connection.clone());
        let served = InformerManager::new(described, Options::default()).discover().await;
        let served = served.context("cannot learn which resources the member serves")?;
        ensure!(
            served.is_complete_for(""),
            "the member does not list its resources yet; try again"
        );

        let hub: String = membership.hub_id.chars().take(8).collect();
        let name = format!("fleetwatch-{}-{hub}", membership.name);
        let (discovery, read) = (format!("{name}-discovery"), format!("{name}-read"));
        let role = |name: &str, rules| ClusterRole {
            metadata: membership.metadata(None, name),
            rules: Some(rules),
            aggregation_rule: None,
        };
        let subjects = Some(vec![Subject {
            kind: "ServiceAccount".to_owned(),
            name: name.clone(),
            namespace: Some(NAMESPACE.to_owned()),
            api_group: None,
        }]);
        let reference = |role: &str| RoleRef {
            api_group: RBAC.to_owned(),
            kind: "ClusterRole".to_owned(),
            name: role.to_owned(),
        };
        let everywhere = |role: &String| ClusterRoleBinding {
            metadata: membership.metadata(None, role),
            role_ref: reference(role),
            subjects: subjects.clone(),
        };
        let within = |namespace: &String| RoleBinding {
            metadata: membership.metadata(Some(namespace), &read),
            role_ref: reference(&read),
            subjects: subjects.clone(),
        };
        let cluster_wide = [Some(&discovery), namespaces.is_empty().then_some(&read)];
        let metadata = membership.metadata(Some(NAMESPACE), &name);
        let account = Self {
            namespace: cluster.get::<Namespace>(None, NAMESPACE).await?.is_none().then(home),
            roles: [
                role(&discovery, rights::discovery()),
                role(&read, rights::reading(&served, secrets)),
            ],
            cluster_bindings: cluster_wide.into_iter().flatten().map(everywhere).collect(),
            bindings: namespaces.iter().map(within).collect(),
            token: token::secret(metadata.clone()),
            account: ServiceAccount {
                metadata,
                automount_service_account_token: Some(false),
                ..ServiceAccount::default()
            },
        };
        membership.check_vacancy(cluster, &account.account).await?;
        membership.check_vacancy(cluster, &account.token).await?;
        Ok(account)
    }

    /// As `NAMESPACE/NAME`.
    pub(super) fn path(&self) -> String {
        format!("{NAMESPACE}/{}", self.account.name_any())
    }

    pub(super) fn yaml(&self) -> Result<String> {
        let parts = [
            super::yaml(&self.namespace)?,
            super::yaml([&self.account])?,
            super::yaml(&self.roles)?,
            super::yaml(&self.cluster_bindings)?,
            super::yaml(&self.bindings)?,
            super::yaml([&self.token])?,
        ];
        Ok(parts.concat())
    }

    /// Makes the member match, and returns the account's token.
    pub(super) async fn establish(
        &self,
        membership: &Membership,
        member: &Remote,
    ) -> Result<String> {
        // Bindings go first, so that a wider role is never in force under a wider, older binding.
        prune(membership, member, &self.cluster_bindings).await?;
        prune(membership, member, &self.bindings).await?;
        apply(member, &self.namespace).await?;
        let account = member.apply(&self.account).await?;
        apply(member, &self.roles).await?;
        apply(member, &self.cluster_bindings).await?;
        apply(member, &self.bindings).await?;
        token::obtain(member, &account, &self.token).await
    }
}

/// Deletes this membership's objects from the member, and returns how many there were.
pub(super) async fn remove(membership: &Membership, member: &Remote) -> Result<usize> {
    let removed = prune::<ClusterRoleBinding>(membership, member, &[]).await?
        + prune::<RoleBinding>(membership, member, &[]).await?
        + prune::<ClusterRole>(membership, member, &[]).await?
        + prune::<Secret>(membership, member, &[]).await?
        + prune::<ServiceAccount>(membership, member, &[]).await?;
    if removed > 0 {
        terminal::note(&format!("member: Namespace {NAMESPACE} stays, as other hubs may use it"));
    }
    Ok(removed)
}

fn home() -> Namespace {
    let labels = Some([(MANAGED_BY.0.to_owned(), MANAGED_BY.1.to_owned())].into());
    let metadata = ObjectMeta { name: Some(NAMESPACE.to_owned()), labels, ..ObjectMeta::default() };
    Namespace { metadata, ..Namespace::default() }
}

async fn apply<'a, K: Kind + 'a>(
    member: &Remote,
    objects: impl IntoIterator<Item = &'a K>,
) -> Result<()> {
    for object in objects {
        member.apply(object).await?;
    }
    Ok(())
}

/// Deletes this membership's objects of one kind but for `keep`, and returns how many that was.
async fn prune<K: Kind>(membership: &Membership, member: &Remote, keep: &[K]) -> Result<usize> {
    let keep: BTreeSet<_> = keep.iter().map(remote::title_of).collect();
    let is_unwanted = |object: &K| {
        // A cluster can be its own hub, whose Secret has the same labels and is not the member's.
        membership.owns(object)
            && object.name_any().starts_with("fleetwatch-")
            && !keep.contains(&remote::title_of(object))
    };
    let mut removed = 0;
    for object in member.list::<K>(&membership.selector()).await? {
        if is_unwanted(&object) {
            removed += usize::from(member.delete_if(&object, is_unwanted).await?);
        }
    }
    Ok(removed)
}
