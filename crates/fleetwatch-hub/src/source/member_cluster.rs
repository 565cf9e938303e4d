//! The `member-cluster` source.

use fleetwatch::{Connection, Error, Member, Object, Watch};
use serde::Deserialize;

use super::{Format, HubSettings, SecretScope, Secrets};
use crate::{MemberCluster, MemberClusterSpec};

/// The annotation in which `cluster-manager join` names the account that it has made.
const JOINED_ACCOUNT: &str = "/metadata/annotations/fleetwatch.dev~1joined-account";

pub(super) struct MemberClusters;

#[derive(Deserialize)]
struct Entry {
    spec: MemberClusterSpec,
}

impl Format for MemberClusters {
    fn entries(&self, _: &HubSettings) -> Watch {
        Watch::of::<MemberCluster>()
    }

    fn secret_scope(&self, hub: &HubSettings) -> SecretScope {
        SecretScope::Namespaces([hub.namespace.clone()].into())
    }

    fn member(
        &self,
        entry: &Object,
        secrets: &Secrets<'_>,
        hub: &HubSettings,
    ) -> Result<Member, Error> {
        let Entry { spec } = entry.decode()?;
        let reference = &spec.kubeconfig_secret_ref;
        let connection = secrets.get(&hub.namespace, &reference.name).and_then(|secret| {
            secret.kubeconfig(reference.key_or_default(), Some(&spec.context), &hub.trust)
        });
        let connection = connection.unwrap_or_else(Connection::unusable);
        let member = Member::new(entry.name(), connection).namespaces(spec.namespaces);
        Ok(match entry.field::<String>(JOINED_ACCOUNT)? {
            None => member,
            Some(_) => member.forbidden_advice(format!(
                "for an API group that is newer than the join, run join again as `cluster-manager \
                 join {} --refresh`; Secrets take a join with --allow-secrets",
                entry.name()
            )),
        })
    }
}
