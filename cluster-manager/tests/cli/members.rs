//! Two real members with one namespace in common, and kubeconfigs for them.

use std::path::PathBuf;

use testkit::{Cluster, Kubeconfig, Namespace, PAGED, STREAMING, Scratch};

use crate::program::Program;

/// The members `eu` and `us-east`. Each has the ConfigMap `settings`, whose value is its name.
pub(crate) struct Members {
    pub(crate) eu: Cluster,
    pub(crate) us: Cluster,
    pub(crate) namespace: Namespace,
    _twin: Namespace,
    pub(crate) scratch: Scratch,
    /// A directory with a kubeconfig for each.
    pub(crate) directory: Scratch,
}

impl Members {
    pub(crate) async fn new() -> Self {
        let (eu, us) = tokio::join!(testkit::shared(PAGED), testkit::shared(STREAMING));
        let namespace = eu.namespace().await;
        let twin = us.namespace_named(namespace.name()).await;
        let (scratch, directory) = (Scratch::new().unwrap(), Scratch::new().unwrap());
        let members = Self { eu, us, namespace, _twin: twin, scratch, directory };
        for (name, cluster) in [("eu", &members.eu), ("us-east", &members.us)] {
            cluster.apply(members.namespace.config_map("settings", name)).await;
            members.join(name, cluster.kubeconfig());
        }
        members
    }

    /// Adds a member, or replaces its kubeconfig.
    pub(crate) fn join(&self, name: &str, kubeconfig: &Kubeconfig) -> PathBuf {
        self.directory.write(&format!("{name}.yaml"), kubeconfig.text()).unwrap()
    }

    pub(crate) fn leave(&self, name: &str) {
        std::fs::remove_file(self.directory.path().join(format!("{name}.yaml"))).unwrap();
    }

    /// A command over the directory, confined to the namespace.
    pub(crate) fn program(&self, args: &[&str]) -> Program {
        Program::new(args)
            .flag("--kubeconfig", self.directory.path())
            .flag("--namespace", self.namespace.name())
    }
}
