//! The `cluster-profile` source.

use std::{collections::BTreeMap, fmt, sync::Arc};

use fleetwatch::{Error, GroupResource, Member, Object, Reason, Watch};
use kube::config::{AuthInfo, Cluster, ExecConfig};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Format, HubSettings, Secrets,
    access::{self, invalid},
    foreign_member,
};

const EXTRA_ARGS: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-args";
const EXTRA_ENV: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-envs";

/// The exec plugins that obtain credentials for `ClusterProfile` objects, by provider name.
///
/// ```
/// use fleetwatch_hub::{AccessProviders, Hub};
///
/// # fn example(hub: Hub) -> Result<(), fleetwatch::Error> {
/// let file = br#"{"providers": [{"name": "google", "execConfig": {
///     "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "gke-gcloud-auth-plugin"}}]}"#;
/// let hub = hub.access_providers(AccessProviders::parse(file)?);
/// # Ok(())
/// # }
/// ```
///
/// Of those that a profile offers, the first in the file is used. By default there are none.
///
/// A profile chooses the server that receives a plugin's credentials. So each plugin has to be in
/// the hub's [exec policy](crate::Hub::trust) too.
#[derive(Clone, Default)]
pub struct AccessProviders(Arc<[Provider]>);

#[derive(Deserialize)]
struct ProviderFile {
    /// The list may be null, but the key is required, so that some other JSON file is not taken for
    /// one without providers.
    #[serde(deserialize_with = "Option::deserialize")]
    providers: Option<Vec<Provider>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Provider {
    name: String,
    exec_config: Plugin,
    #[serde(rename = "profileSourcedCLIArgsPolicy")]
    args_policy: Option<ArgsPolicy>,
    #[serde(rename = "profileSourcedEnvVarsPolicy")]
    env_policy: Option<EnvPolicy>,
}

/// The provider file has client-go's internal form of a plugin, in which any field may be null and
/// `interactiveMode` may be empty.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plugin {
    api_version: Option<String>,
    command: String,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    install_hint: Option<String>,
    provide_cluster_info: Option<bool>,
}

#[derive(Clone, Deserialize)]
struct Variable {
    name: String,
    #[serde(default)]
    value: String,
}

#[derive(PartialEq, Deserialize)]
enum ArgsPolicy {
    #[serde(alias = "")]
    Ignore,
    Append,
}

#[derive(PartialEq, Deserialize)]
enum EnvPolicy {
    #[serde(alias = "")]
    Ignore,
    AppendIfNotExists,
    Replace,
}

impl AccessProviders {
    /// Reads a provider file: `{"providers": [{"name": …, "execConfig": …}]}`.
    ///
    /// # Errors
    ///
    /// [`Reason::InvalidInput`] if it is malformed.
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        match serde_json::from_slice(json) {
            Ok(ProviderFile { providers }) => Ok(Self(providers.unwrap_or_default().into())),
            Err(error) => {
                // A plugin's arguments and variables can be secret, and a type error would quote one.
                let fault = match error.to_string() {
                    fault if fault.starts_with("invalid type") => {
                        format!(
                            "a value has the wrong type at line {} column {}",
                            error.line(),
                            error.column()
                        )
                    }
                    fault => fault,
                };
                Err(Error::new(
                    Reason::InvalidInput,
                    format!("the provider file is not valid: {fault}"),
                ))
            }
        }
    }
}

impl fmt::Debug for AccessProviders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|provider| &provider.name)).finish()
    }
}

pub(super) struct ClusterProfiles;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    access_providers: Option<Vec<Offer>>,
    /// The earlier name of the same list.
    credential_providers: Option<Vec<Offer>>,
}

#[derive(Deserialize)]
struct Offer {
    name: String,
    #[serde(default)]
    cluster: Cluster,
}

impl Format for ClusterProfiles {
    fn entries(&self, hub: &HubSettings) -> Watch {
        let profiles = GroupResource::new("multicluster.x-k8s.io", "clusterprofiles");
        Watch::new(profiles).namespaces(hub.namespaces())
    }

    fn member(
        &self,
        entry: &Object,
        secrets: &Secrets<'_>,
        hub: &HubSettings,
    ) -> Result<Member, Error> {
        let (name, status) = (entry.name(), entry.field::<Status>("/status")?.unwrap_or_default());
        let offers = status.access_providers.into_iter().chain(status.credential_providers);
        let offers: Vec<_> = offers.flatten().collect();
        let matched = hub.access_providers.0.iter().find_map(|provider| {
            Some((provider, &offers.iter().find(|offer| offer.name == provider.name)?.cluster))
        });
        let connection = match matched {
            Some((provider, cluster)) => provider.exec_for(cluster).and_then(|exec| {
                access::connection(
                    name,
                    cluster.clone(),
                    AuthInfo { exec: Some(exec), ..AuthInfo::default() },
                    hub,
                )
            }),
            None => {
                let secret = secrets.of_profile(entry.namespace().unwrap_or_default(), name);
                secret.and_then(|secret| secret.kubeconfig("Config", None, &hub.trust)).map_err(|error| {
                    let offered: Vec<_> = offers.iter().map(|offer| &offer.name).collect();
                    let message = format!(
                        "none of its access providers {offered:?} is in --clusterprofile-provider-file, and {error}"
                    );
                    Error::new(error.reason(), message)
                })
            }
        };
        Ok(foreign_member(entry, name, connection))
    }
}

impl Provider {
    /// Its plugin, with whatever the profile may add.
    fn exec_for(&self, cluster: &Cluster) -> Result<ExecConfig, Error> {
        let mut exec = self.exec_config.clone();
        if self.args_policy == Some(ArgsPolicy::Append) {
            exec.args
                .get_or_insert_default()
                .extend(extension::<Vec<String>>(cluster, EXTRA_ARGS)?);
        }
        if self.env_policy.as_ref().is_some_and(|policy| *policy != EnvPolicy::Ignore) {
            let variables = exec.env.get_or_insert_default();
            for (name, value) in extension::<BTreeMap<String, String>>(cluster, EXTRA_ENV)? {
                match variables.iter_mut().find(|own| own.name == name) {
                    Some(own) if self.env_policy == Some(EnvPolicy::Replace) => own.value = value,
                    Some(_) => {}
                    None => variables.push(Variable { name, value }),
                }
            }
        }
        let variables = exec.env.into_iter().flatten().map(|own| (own.name, own.value));
        Ok(ExecConfig {
            api_version: exec.api_version,
            command: Some(exec.command),
            args: exec.args,
            env: Some(variables.map(access::variable).collect()),
            install_hint: exec.install_hint,
            provide_cluster_info: exec.provide_cluster_info.unwrap_or_default(),
            ..ExecConfig::default()
        })
    }
}

fn extension<T: DeserializeOwned + Default>(cluster: &Cluster, name: &str) -> Result<T, Error> {
    let found = cluster.extensions.iter().flatten().find(|extension| extension.name == name);
    let Some(value) = found.map(|found| &found.extension).filter(|value| !value.is_null()) else {
        return Ok(T::default());
    };
    T::deserialize(value).map_err(|_| invalid(format!("its extension {name} is malformed")))
}
