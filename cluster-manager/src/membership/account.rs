//! The read-only ServiceAccount in a member, and its roles.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fleetwatch::{Connection, InformerManager, Options};
use k8s_openapi::api::{
    core::v1::{Namespace, Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding, RoleRef, Subject},
};
use kube::{ResourceExt, api::ObjectMeta};
use tokio::time::{Instant, sleep};

use super::{
    MANAGED_BY, Member, Membership,
    rights::{self, Extras, Scope},
    token,
};
use crate::{
    remote::{self, Kind, Remote},
    terminal,
};

/// The accounts of all hubs share it. Whoever can read its Secrets has their rights, so it is not
/// one of the watched namespaces, nor one that a hub's own install would remove.
pub(super) const NAMESPACE: &str = "fleetwatch-access";

const RBAC: &str = "rbac.authorization.k8s.io";

/// A new token and new bindings take a moment to reach every API server of a cluster.
const PROPAGATION: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(250);

/// What an earlier `join` has granted, going by the member's own objects.
#[derive(Default)]
pub(super) struct Granted {
    /// `None` if the role is bound nowhere.
    pub(super) scope: Option<Scope>,
    /// `None` if there is no role.
    pub(super) extras: Option<Extras>,
}

impl Granted {
    pub(super) async fn read(membership: &Membership, member: &Remote) -> Result<Self> {
        let name = reading_role(membership);
        let role = member.get::<ClusterRole>(None, &name).await?;
        let extras = role.map(|role| Extras::of(&role.rules.unwrap_or_default()));
        if member.get::<ClusterRoleBinding>(None, &name).await?.is_some() {
            return Ok(Self { scope: Some(Scope::Cluster), extras });
        }
        let bindings = member.list::<RoleBinding>(&membership.selector()).await?;
        let own = bindings.iter().filter(|binding| binding.name_any() == name);
        let namespaces: BTreeSet<_> = own.filter_map(ResourceExt::namespace).collect();
        Ok(Self {
            scope: (!namespaces.is_empty()).then_some(Scope::Namespaces(namespaces)),
            extras,
        })
    }
}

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
    /// Reads the member, and changes nothing.
    pub(super) async fn plan(
        membership: &Membership,
        member: &Member,
        scope: &Scope,
        extras: &Extras,
    ) -> Result<Self> {
        let cluster = &member.remote;
        for namespace in scope.namespaces() {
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

        let name = name(membership);
        let (discovery, read) = (format!("{name}-discovery"), reading_role(membership));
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
        let cluster_wide = [Some(&discovery), (*scope == Scope::Cluster).then_some(&read)];
        let metadata = membership.metadata(Some(NAMESPACE), &name);
        let account = Self {
            namespace: cluster.get::<Namespace>(None, NAMESPACE).await?.is_none().then(home),
            roles: [
                role(&discovery, rights::discovery()),
                role(&read, rights::reading(&served, extras)),
            ],
            cluster_bindings: cluster_wide.into_iter().flatten().map(everywhere).collect(),
            bindings: scope.namespaces().map(within).collect(),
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
    ///
    /// The token has been used as the hub will use it, so one that does not work replaces nothing.
    pub(super) async fn establish(
        &self,
        membership: &Membership,
        member: &Member,
    ) -> Result<String> {
        let account = self.grant(membership, &member.remote).await?;
        let token = token::obtain(&member.remote, &account, &self.token).await?;
        check_token(&member.connection.with_token(&token)?, membership).await?;
        Ok(token)
    }

    /// Makes the member match, but for the token.
    pub(super) async fn grant(
        &self,
        membership: &Membership,
        member: &Remote,
    ) -> Result<ServiceAccount> {
        // Bindings go first, so that a wider role is never in force under a wider, older binding.
        prune(membership, member, &self.cluster_bindings).await?;
        prune(membership, member, &self.bindings).await?;
        apply(member, &self.namespace).await?;
        let account = member.apply(&self.account).await?;
        apply(member, &self.roles).await?;
        apply(member, &self.cluster_bindings).await?;
        apply(member, &self.bindings).await?;
        Ok(account)
    }
}

/// The account of this membership, as `NAMESPACE/NAME`.
pub(super) fn path(membership: &Membership) -> String {
    format!("{NAMESPACE}/{}", name(membership))
}

fn name(membership: &Membership) -> String {
    let hub: String = membership.hub_id.chars().take(8).collect();
    format!("fleetwatch-{}-{hub}", membership.name)
}

/// Its bindings have the same name.
fn reading_role(membership: &Membership) -> String {
    format!("{}-read", name(membership))
}

async fn check_token(connection: &Connection, membership: &Membership) -> Result<()> {
    let (member, deadline) = (Remote::new("member", connection), Instant::now() + PROPAGATION);
    loop {
        match member.get::<Namespace>(None, "kube-system").await {
            Ok(_) => return Ok(()),
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            Err(error) => bail!(
                "the token of the ServiceAccount {} does not work: {error:#}. If the address is \
                 that of a proxy with a login of its own, use a context that reaches the API \
                 server itself; otherwise delete the ServiceAccount, and repeat this command",
                path(membership)
            ),
        }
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
