//! The `cluster-api` source.

use fleetwatch::{Error, GroupResource, Member, Object, Reason, Watch};
use serde::Deserialize;

use super::{Format, HubSettings, Secrets, foreign_member};

pub(super) struct ClusterApi;

#[derive(Default, Deserialize)]
struct Status {
    phase: Option<String>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Deserialize)]
struct Reference {}

impl Format for ClusterApi {
    fn entries(&self, hub: &HubSettings) -> Watch {
        Watch::new(GroupResource::new("cluster.x-k8s.io", "clusters")).namespaces(hub.namespaces())
    }

    fn member(
        &self,
        entry: &Object,
        secrets: &Secrets<'_>,
        hub: &HubSettings,
    ) -> Result<Member, Error> {
        let name = format!("{}-kubeconfig", entry.name());
        let secret = secrets.get(entry.namespace().unwrap_or_default(), &name);
        let status = entry.field::<Status>("/status")?.unwrap_or_default();
        // A cluster that is still being created is no member yet, or it would count as a member
        // without data. The condition of its control plane is trusted only if that has a provider,
        // since otherwise it may stay false in a cluster that works.
        let has_provider = entry.field::<Reference>("/spec/controlPlaneRef")?.is_some();
        if has_provider && status.awaits_control_plane() {
            let message = "it is being provisioned, and its control plane is not initialized yet";
            return Err(Error::new(Reason::Unreachable, message));
        }
        if secret.as_ref().is_err_and(|error| error.reason() == Reason::SecretNotFound)
            && matches!(status.phase.as_deref(), None | Some("" | "Pending" | "Provisioning"))
        {
            let message = format!("it is being provisioned, and has no Secret {name:?} yet");
            return Err(Error::new(Reason::SecretNotFound, message));
        }
        let connection = secret.and_then(|secret| secret.kubeconfig("value", None, &hub.trust));
        Ok(foreign_member(entry, entry.name(), connection))
    }
}

impl Status {
    /// Whether the control plane has yet to be initialized. The phase would not do, because it is
    /// `Provisioned` as soon as the infrastructure is, long before a server answers. This condition
    /// never turns false again.
    fn awaits_control_plane(&self) -> bool {
        let mut conditions = self.conditions.iter().flatten();
        conditions.any(|own| own.r#type == "ControlPlaneInitialized" && own.status != "True")
    }
}
