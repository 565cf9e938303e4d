//! Users and rights for one test.

use serde_json::{Value, json};

use super::{Cluster, cleanup::Owned, objects::send, own_client};
use crate::{Kubeconfig, eventually_eq, eventually_ok, unique};

const RBAC: &str = "rbac.authorization.k8s.io";

/// One RBAC rule, cluster-wide unless narrowed.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    verbs: Vec<String>,
    group: String,
    resource: String,
    namespace: Option<String>,
    name: Option<String>,
}

impl Rule {
    /// Allows `verbs` on a resource, which may be `RESOURCE/SUBRESOURCE`. Any part may be `*`.
    pub fn new(verbs: &[&str], group: &str, resource: &str) -> Self {
        assert!(!verbs.is_empty(), "a rule needs a verb");
        let verbs = verbs.iter().map(|verb| verb.to_string()).collect();
        Self { verbs, group: group.into(), resource: resource.into(), namespace: None, name: None }
    }

    /// Allows `get`, `list` and `watch`.
    pub fn read(group: &str, resource: &str) -> Self {
        Self::new(&["get", "list", "watch"], group, resource)
    }

    /// Allows every verb on every resource.
    pub fn everything() -> Self {
        Self::new(&["*"], "*", "*")
    }

    /// Narrows the rule to a namespace.
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Narrows the rule to one object.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

/// A rule in force for a user, until this is revoked or dropped.
#[derive(Debug)]
#[must_use = "dropping it revokes the rule"]
pub struct Grant {
    owned: Owned,
    review: Value,
}

impl Grant {
    /// Revokes the rule, and waits until the server denies it. No other grant may cover it.
    ///
    /// The server does not end watches that are already open.
    pub async fn revoke(mut self) {
        self.owned.delete().await;
        self.wait_until_allowed(false).await;
    }

    async fn wait_until_allowed(&self, allowed: bool) {
        let ask =
            || async { self.owned.cluster.create(&self.review).await["status"]["allowed"] == true };
        eventually_eq("the authorizer to follow a binding", allowed, ask).await;
    }
}

/// A ServiceAccount with a token, deleted when this is dropped.
#[derive(Debug)]
#[must_use = "dropping it deletes the account"]
pub struct User {
    owned: Owned,
    account: String,
    name: String,
    kubeconfig: Kubeconfig,
}

impl Cluster {
    /// Makes a user with a unique name and no rights beyond discovery.
    pub async fn user(&self) -> User {
        let account = unique("user");
        let name = format!("system:serviceaccount:default:{account}");
        let mut user =
            User { owned: Owned::new(self), account, name, kubeconfig: self.kubeconfig.clone() };
        user.rotate_token().await;
        user
    }

    /// Gives a rule to any user name, such as a client certificate's, and waits until it is in force.
    pub async fn grant(&self, user: &str, rule: Rule) -> Grant {
        let Rule { verbs, group, resource, namespace, name } = rule;
        let (api_version, role) = (format!("{RBAC}/v1"), unique("grant"));
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let metadata = json!({"name": role, "namespace": namespace});
        let names = Vec::from_iter(&name);
        let rules = json!([{"verbs": verbs, "apiGroups": [group], "resources": [resource], "resourceNames": names}]);
        let binding = json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
        });
        let mut owned = Owned::new(self);
        owned.apply(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules})).await;
        owned.apply(&binding).await;

        let (resource, subresource) = resource.split_once('/').unwrap_or((&resource, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": user, "resourceAttributes": {
                "verb": verbs[0], "group": group, "resource": resource, "subresource": subresource,
                "namespace": namespace, "name": name,
            }},
        });
        let grant = Grant { owned, review };
        grant.wait_until_allowed(true).await;
        grant
    }
}

impl User {
    /// The name that the server knows it by, as in [`Requests::user`](crate::Requests::user).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its bearer token.
    pub fn token(&self) -> &str {
        self.kubeconfig.token().expect("a user has a token")
    }

    /// A kubeconfig with its token.
    pub fn kubeconfig(&self) -> &Kubeconfig {
        &self.kubeconfig
    }

    /// Gives it a rule, and waits until that is in force.
    pub async fn grant(&self, rule: Rule) -> Grant {
        self.owned.cluster.grant(&self.name, rule).await
    }

    /// Replaces its token, keeping its name and rights.
    ///
    /// Earlier tokens get 401 once the server's ten-second cache of them runs out.
    pub async fn rotate_token(&mut self) {
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": self.account}});
        self.owned.delete().await;
        self.owned.apply(&account).await;

        let cluster = &self.owned.cluster;
        let path = format!("{}/token", cluster.path_of(&account).await);
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply = cluster.expect("POST", &path, Some(("application/json", &request))).await;
        self.kubeconfig =
            cluster.kubeconfig.with_token(reply["status"]["token"].as_str().expect("a token"));

        let client = own_client(&self.kubeconfig).expect("make a client");
        eventually_ok("the token to be accepted", || send(&client, "GET", "/api", None)).await;
    }
}
