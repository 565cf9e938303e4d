//! The `secret` source: kubeconfigs in labelled Secrets, by default as multicluster-runtime keeps
//! them.

use fleetwatch::{Error, Member, Object, Reason, Watch};

use super::{
    Format, HubSettings, SecretScope, Secrets, foreign_member, labelled_secrets, marker,
    secret_cache::Secret,
};

const LABEL: &str = "sigs.k8s.io/multicluster-runtime-kubeconfig=true";
const KEY: &str = "kubeconfig";

pub(super) struct KubeconfigSecrets;

impl Format for KubeconfigSecrets {
    fn entries(&self, hub: &HubSettings) -> Watch {
        labelled_secrets(hub, hub.secret_selector.clone().unwrap_or_else(|| marker(LABEL)))
    }

    fn secret_scope(&self, _: &HubSettings) -> SecretScope {
        SecretScope::None
    }

    fn member(&self, entry: &Object, _: &Secrets<'_>, hub: &HubSettings) -> Result<Member, Error> {
        if entry.field::<String>("/metadata/deletionTimestamp")?.is_some() {
            return Err(Error::new(Reason::Stopped, "it is deleted, and waits for its finalizers"));
        }
        let secret = Secret::decode(entry)?;
        let present = hub.secret_keys.iter().find(|key| secret.get(key).is_some());
        let key = present.or(hub.secret_keys.last()).map_or(KEY, String::as_str);
        Ok(foreign_member(entry, entry.name(), secret.kubeconfig(key, None, &hub.trust)))
    }
}
