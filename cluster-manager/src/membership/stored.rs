//! The kubeconfig that an earlier `join` has stored in the hub.

use anyhow::{Context, Result};
use fleetwatch::{Connection, Trust};
use fleetwatch_hub::SecretKeyRef;
use kube::config::Kubeconfig;
use secrecy::{ExposeSecret, SecretString};

use super::{Membership, token};

/// It has no `Debug`, so that the credentials cannot reach a log.
pub(super) struct Stored {
    text: Vec<u8>,
    /// These two are `None` unless the kubeconfig has one cluster and one user, as `join` writes it.
    server: Option<String>,
    token: Option<SecretString>,
}

impl Stored {
    /// `None` if the hub has no kubeconfig in a Secret that `join` made.
    pub(super) async fn read(membership: &Membership) -> Result<Option<Self>> {
        let secret = membership.hub.find(&membership.secret(None)).await?;
        let data = secret.filter(|secret| membership.owns(secret)).and_then(|secret| secret.data);
        Ok(data
            .and_then(|mut data| data.remove(SecretKeyRef::DEFAULT_KEY))
            .map(|text| Self::parse(text.0)))
    }

    fn parse(text: Vec<u8>) -> Self {
        let kubeconfig: Kubeconfig = serde_saphyr::from_slice(&text).unwrap_or_default();
        let (server, token) = match (&kubeconfig.clusters[..], &kubeconfig.auth_infos[..]) {
            ([cluster], [user]) => (
                cluster.cluster.as_ref().and_then(|cluster| cluster.server.clone()),
                user.auth_info.as_ref().and_then(|user| user.token.clone()),
            ),
            _ => (None, None),
        };
        Self { text, server, token }
    }

    pub(super) fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }

    /// Whether it has a token of the ServiceAccount `NAMESPACE/NAME`, even one that has ended.
    pub(super) fn is_for(&self, account: &str) -> bool {
        self.token().and_then(token::account_of).is_some_and(|own| own == account)
    }

    /// The kubeconfig with the same address, CA and proxy, or `None` if it has that token already.
    pub(super) async fn with_token(&self, token: &str) -> Result<Option<String>> {
        if self.token() == Some(token) {
            return Ok(None);
        }
        let connection = Connection::from_kubeconfig(&self.text, None, &Trust::untrusted())
            .context("cannot put a new token in the hub's kubeconfig")?;
        Ok(Some(connection.with_token(token)?.to_kubeconfig().await?))
    }

    fn token(&self) -> Option<&str> {
        self.token.as_ref().map(ExposeSecret::expose_secret)
    }
}
