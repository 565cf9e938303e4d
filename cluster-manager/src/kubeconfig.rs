//! A kubeconfig for the gateway: one user, and a context for each view and each member.

use std::{collections::HashSet, path::Path};

use anyhow::{Context as _, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::{
    AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::private_file::{self, Found};

/// The name of each cluster and context, and the path of its view.
const VIEWS: [(&str, &str); 3] =
    [("fleet", ""), ("fleet-qualified", "/qualified"), ("fleet-partitioned", "/partitioned")];

/// A member's context has this before the member's name, so it never clashes with a context that
/// reaches the member itself.
const MEMBER_PREFIX: &str = "fleet/";

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What a kubeconfig is to have.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// Without a final slash.
    pub(crate) url: String,
    /// In PEM. Without it, clients use the system's authorities.
    pub(crate) ca: Option<String>,
    pub(crate) tls_server_name: Option<String>,
    /// A file is ours if this is its only user. A comment would not do: `kubectl config` drops them.
    pub(crate) user: &'static str,
    pub(crate) credentials: AuthInfo,
    pub(crate) namespace: Option<String>,
    /// `None` while they are not all known. The contexts of members then stay as they are.
    pub(crate) members: Option<Vec<String>>,
}

impl Settings {
    /// Writes it to `path`. What `kubectl config` did to the contexts there stays.
    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        // Others may have planted a proxy, or a plugin, in a file that was not private.
        let kept = read(path, self.user)?.filter(|(_, is_private)| *is_private);
        private_file::write(path, &self.apply(kept.map(|(config, _)| config).unwrap_or_default())?)
    }

    /// The text of `config`, with these settings.
    pub(crate) fn apply(&self, mut config: Kubeconfig) -> Result<String> {
        (config.api_version, config.kind) = (Some("v1".into()), Some("Config".into()));
        config.current_context.get_or_insert_with(|| VIEWS[0].0.into());
        let (name, auth_info) = (self.user.to_owned(), Some(self.credentials.clone()));
        config.auth_infos = vec![NamedAuthInfo { name, auth_info, ..Default::default() }];
        self.set_contexts(&mut config);

        let used =
            config.contexts.iter().filter_map(|named| Some(&named.context.as_ref()?.cluster));
        let mut used: HashSet<_> = used.cloned().collect();
        config.clusters.retain(|cluster| used.remove(&cluster.name));
        let new =
            config.contexts.iter().filter_map(|named| used.take(&named.context.as_ref()?.cluster));
        config.clusters.extend(new.map(|name| NamedCluster { name, ..Default::default() }));
        for NamedCluster { name, cluster, .. } in &mut config.clusters {
            self.point(cluster.get_or_insert_default(), &view_path(name).unwrap_or_default());
        }
        Ok(serde_saphyr::to_string(&config)?)
    }

    /// The context of a member that has left goes, unless it is the current one or was edited.
    fn set_contexts(&self, config: &mut Kubeconfig) {
        let members = self.members.iter().flatten().map(|name| format!("{MEMBER_PREFIX}{name}"));
        let names = Vec::from_iter(VIEWS.iter().map(|(name, _)| (*name).to_owned()).chain(members));
        let wanted: HashSet<_> = names.iter().collect();
        config.contexts.retain(|NamedContext { name, context, .. }| {
            let is_untouched = context
                .as_ref()
                .is_some_and(|own| own.cluster == *name && own.namespace == self.namespace);
            self.members.is_none()
                || wanted.contains(name)
                || !is_untouched
                || config.current_context.as_ref() == Some(name)
        });
        let present: HashSet<_> = config.contexts.iter().map(|named| named.name.clone()).collect();
        for name in names.iter().filter(|name| !present.contains(*name)) {
            let context = Context {
                cluster: name.clone(),
                user: Some(self.user.into()),
                ..Default::default()
            };
            config.contexts.push(NamedContext {
                name: name.clone(),
                context: Some(context),
                ..Default::default()
            });
        }
        for NamedContext { name, context, .. } in &mut config.contexts {
            // Every namespace of that view has its member's name in it.
            let takes_namespace = wanted.contains(name) && name != VIEWS[2].0;
            if let Some(context) = context.as_mut().filter(|_| takes_namespace) {
                context.namespace = self.namespace.clone().or(context.namespace.take());
            }
        }
    }

    fn point(&self, cluster: &mut Cluster, path: &str) {
        cluster.server = Some(format!("{}{path}", self.url));
        cluster.certificate_authority = None;
        cluster.certificate_authority_data = self.ca.as_ref().map(|ca| STANDARD.encode(ca));
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name.take());
    }
}

/// What the file holds, and whether it is private. One that is not wholly ours is an error.
pub(crate) fn read(path: &Path, user: &str) -> Result<Option<(Kubeconfig, bool)>> {
    let Some(Found { text, is_private }) = private_file::read(path)? else { return Ok(None) };
    let is_ours = |config: &Kubeconfig| {
        let mut contexts = config.contexts.iter().filter_map(|named| named.context.as_ref());
        config.auth_infos.iter().map(|own| &own.name).eq([user])
            && config.clusters.iter().all(|cluster| view_path(&cluster.name).is_some())
            && contexts.all(|context| view_path(&context.cluster).is_some())
    };
    // The parser's own errors quote the file.
    let config = Kubeconfig::from_yaml(&text).ok().filter(is_ours).with_context(|| {
        format!(
            "{} holds something that cluster-manager did not write, and is left as it is; \
             choose another file",
            path.display()
        )
    })?;
    Ok(Some((config, is_private)))
}

/// The path of the view that a cluster of this name stands for.
fn view_path(cluster: &str) -> Option<String> {
    match cluster.strip_prefix(MEMBER_PREFIX) {
        Some(member) => Some(format!("/clusters/{}", utf8_percent_encode(member, PATH_SEGMENT))),
        None => VIEWS.iter().find(|(name, _)| *name == cluster).map(|(_, path)| (*path).to_owned()),
    }
}
