//! The `karmada` source.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use fleetwatch::{Connection, Error, GroupResource, Member, Object, Watch};
use kube::config::Cluster;
use serde::Deserialize;

use super::{
    Format, HubSettings, SecretScope, Secrets,
    access::{self, invalid},
    foreign_member,
};

pub(super) struct Karmada;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    api_endpoint: Option<String>,
    secret_ref: Option<SecretRef>,
    #[serde(rename = "insecureSkipTLSVerification")]
    insecure: Option<bool>,
    #[serde(rename = "proxyURL")]
    proxy_url: Option<String>,
    proxy_header: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct SecretRef {
    namespace: String,
    name: String,
}

impl Format for Karmada {
    fn entries(&self, _: &HubSettings) -> Watch {
        Watch::new(GroupResource::new("cluster.karmada.io", "clusters"))
    }

    /// An entry chooses both a Secret and the server that gets its token. So the hub namespace,
    /// with Fleetwatch's own Secrets, is left out unless there is no other.
    fn secret_scope(&self, hub: &HubSettings) -> SecretScope {
        let own = Some(hub.source_namespaces.clone()).filter(|own| !own.is_empty());
        SecretScope::Namespaces(own.unwrap_or_else(|| hub.namespaces()))
    }

    fn member(
        &self,
        entry: &Object,
        secrets: &Secrets<'_>,
        hub: &HubSettings,
    ) -> Result<Member, Error> {
        let spec = entry.field::<Spec>("/spec")?.unwrap_or_default();
        let has_endpoint = spec.api_endpoint.as_ref().is_some_and(|endpoint| !endpoint.is_empty());
        let Some(reference) = spec.secret_ref.as_ref().filter(|_| has_endpoint) else {
            return Err(invalid(
                "it lacks spec.apiEndpoint or spec.secretRef, as a cluster in Pull mode may; \
                 join it with a MemberCluster instead",
            ));
        };
        let connection = connect(entry.name(), &spec, reference, secrets, hub);
        Ok(foreign_member(entry, entry.name(), connection))
    }
}

fn connect(
    name: &str,
    spec: &Spec,
    reference: &SecretRef,
    secrets: &Secrets<'_>,
    hub: &HubSettings,
) -> Result<Connection, Error> {
    let proxy_url = spec.proxy_url.clone().filter(|url| !url.is_empty());
    if proxy_url.is_some() && spec.proxy_header.as_ref().is_some_and(|headers| !headers.is_empty())
    {
        return Err(invalid(
            "spec.proxyHeader is not supported; put a user and password in spec.proxyURL",
        ));
    }
    let secret = secrets.get(&reference.namespace, &reference.name)?;
    let insecure = spec.insecure.unwrap_or_default();
    let authority = (!insecure).then(|| secret.require("caBundle")).transpose()?;
    let cluster = Cluster {
        server: spec.api_endpoint.clone(),
        insecure_skip_tls_verify: Some(insecure),
        certificate_authority_data: authority.map(|pem| BASE64_STANDARD.encode(pem)),
        proxy_url,
        ..Cluster::default()
    };
    access::connection(name, cluster, secret.token_user()?, hub)
}
