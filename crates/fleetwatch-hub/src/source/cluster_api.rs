//! The `cluster-api` source.

use fleetwatch::{Error, GroupResource, Member, Object, Reason, Watch};

use super::{Format, Secrets, foreign_member};
use crate::Hub;

pub(super) struct ClusterApi;

impl Format for ClusterApi {
    fn entries(&self, hub: &Hub) -> Watch {
        Watch::new(GroupResource::new("cluster.x-k8s.io", "clusters")).namespaces(hub.namespaces())
    }

    fn member(&self, entry: &Object, secrets: &Secrets<'_>, hub: &Hub) -> Result<Member, Error> {
        let name = format!("{}-kubeconfig", entry.name());
        let secret = secrets.get(entry.namespace().unwrap_or_default(), &name);
        let phase = entry.field::<Option<String>>("/status/phase")?.flatten();
        // A cluster that does not exist yet has no objects, and must not count as one without data.
        if secret.as_ref().is_err_and(|error| error.reason() == Reason::SecretNotFound)
            && matches!(phase.as_deref(), None | Some("" | "Pending" | "Provisioning"))
        {
            let message = format!("it is being provisioned, and has no Secret {name:?} yet");
            return Err(Error::new(Reason::SecretNotFound, message));
        }
        let connection = secret.and_then(|secret| secret.kubeconfig("value", None, hub.trust()));
        Ok(foreign_member(entry, entry.name(), connection))
    }
}
