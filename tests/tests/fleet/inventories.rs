//! Other tools' inventories, read from a real hub.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use fleetwatch::{ClusterRegistry, ExecPolicy, Reason, Trust};
use fleetwatch_hub::{AccessProviders, Hub, Inventory};
use fleetwatch_tests::{connection, quick};
use serde_json::{Value, json};
use testkit::{Cluster, Crd, HUB, Namespace, PAGED, User, eventually, eventually_eq};

use crate::plugin::{Plugin, V1};

const READY: Option<Reason> = None;
const REFUSED: Option<Reason> = Some(Reason::InvalidKubeconfig);

/// A hub with a namespace for another tool, and a member that all entries point to.
struct Scene {
    hub: Cluster,
    own: Namespace,
    source: Namespace,
    member: Cluster,
    user: User,
    registry: ClusterRegistry,
}

impl Scene {
    async fn new() -> Self {
        let (hub, member) = tokio::join!(testkit::shared(HUB), testkit::local(PAGED));
        let (own, source, user) = tokio::join!(hub.namespace(), hub.namespace(), member.user());
        Self { hub, own, source, member, user, registry: ClusterRegistry::new(quick()) }
    }

    fn reader(&self) -> Hub {
        let hub = Hub::new(connection(self.hub.kubeconfig()), quick());
        hub.namespace(self.own.name()).source_namespaces([self.source.name()])
    }

    /// A policy that lets `plugin` run for the member, with these further arguments and variables.
    fn trusting(&self, plugin: &Plugin, more_args: &[&str], env: &[&str]) -> Hub {
        let mut args = plugin.user()["exec"]["args"].as_array().unwrap().clone();
        args.extend(more_args.iter().map(|arg| json!(arg)));
        let policy = json!({"plugins": [{"command": "sh", "args": args, "env": env, "servers": [self.server()]}]});
        let policy = ExecPolicy::parse(policy.to_string().as_bytes()).unwrap();
        self.reader().trust(Trust::with_exec_policy(policy))
    }

    fn server(&self) -> &str {
        self.member.kubeconfig().server()
    }

    fn ca(&self) -> String {
        self.member.kubeconfig().ca().unwrap()
    }

    fn kubeconfig(&self) -> String {
        self.user.kubeconfig().text()
    }

    async fn secret(&self, namespace: &str, name: &str, labels: Value, data: Value) -> Value {
        let metadata = json!({"namespace": namespace, "name": name, "labels": labels});
        self.hub.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await
    }

    async fn define(&self, group: &str, version: &str, kind: &str, scope: &str) -> Crd {
        let (mut definition, singular) = (Crd::widgets(group), kind.to_lowercase());
        definition["metadata"] = json!({
            "name": format!("{singular}s.{group}"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        });
        definition["spec"]["names"] = json!({"plural": format!("{singular}s"), "kind": kind});
        definition["spec"]["scope"] = json!(scope);
        definition["spec"]["versions"][0]["name"] = json!(version);
        self.hub.install_crd(definition).await
    }

    /// Waits until these are the members, each ready or failing for its reason.
    async fn has_members<const N: usize>(&self, expected: [(&str, Option<Reason>); N]) {
        let expected = expected.map(|(name, reason)| (name.to_owned(), (reason.is_none(), reason)));
        let members = async || {
            let members = self.registry.members().into_iter();
            let health = members.map(|member| (member.name().to_owned(), member.health()));
            let verdict = |(name, health): (_, fleetwatch::Health)| {
                (name, (health.is_ready(), health.error().map(|error| error.reason())))
            };
            health.map(verdict).collect::<BTreeMap<_, _>>()
        };
        eventually_eq("the members", BTreeMap::from(expected), members).await;
    }

    async fn reports(&self, text: &str) {
        let problems = async || self.registry.problems();
        eventually(text, problems, |all| {
            all.iter().any(|problem| problem.message().contains(text))
        })
        .await;
    }

    fn failure(&self, member: &str) -> String {
        self.registry.get(member).unwrap().health().error().unwrap().to_string()
    }

    fn label(&self, member: &str, key: &str) -> Option<String> {
        self.registry.get(member).unwrap().labels().remove(key)
    }
}

#[tokio::test]
async fn labelled_secrets_are_members_and_are_followed() {
    let scene = Scene::new().await;
    let (elsewhere, source) = (scene.hub.namespace().await, scene.source.name());
    let marked = json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true", "region": "eu"});
    let good = json!({"kubeconfig": scene.kubeconfig()});
    let local = scene.user.kubeconfig().with_user(json!({"tokenFile": "token"})).text();
    let eu = scene.secret(source, "eu", marked.clone(), good.clone()).await;
    scene.secret(source, "local", marked.clone(), json!({"kubeconfig": local})).await;
    scene.secret(source, "keyless", marked.clone(), json!({"value": "x"})).await;
    scene.secret(source, "unmarked", json!({}), good.clone()).await;
    scene.secret(elsewhere.name(), "outside", marked.clone(), good.clone()).await;
    scene.reader().feed(Inventory::Secret, &scene.registry);
    scene
        .has_members([("eu", READY), ("local", REFUSED), ("keyless", Some(Reason::SecretNotFound))])
        .await;
    assert_eq!(scene.label("eu", "region").as_deref(), Some("eu"));

    let twin = scene.secret(scene.own.name(), "eu", marked.clone(), good.clone()).await;
    scene.reports(r#"the member name "eu" is taken"#).await;
    scene
        .hub
        .patch(&twin, json!({"metadata": {"annotations": {"fleetwatch.dev/qualify-name": "true"}}}))
        .await;
    scene.hub.patch(&eu, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    scene.hub.kubectl().run(["delete", "secret/eu", "-n", source, "--wait=false"]).await;
    scene.secret(source, "local", marked.clone(), good.clone()).await;
    scene.secret(source, "keyless", marked, good).await;
    scene
        .has_members([(&format!("{}.eu", scene.own), READY), ("local", READY), ("keyless", READY)])
        .await;
    scene.hub.patch(&eu, json!({"metadata": {"finalizers": null}})).await;
}

#[tokio::test]
async fn other_tools_secrets_are_found_by_their_labels_and_read_at_the_first_key_they_have() {
    let scene = Scene::new().await;
    let (source, marked) = (scene.source.name(), json!({"app": "tool"}));
    let renewed = json!({"kubeconfig": "expired", "re-kubeconfig": scene.kubeconfig()});
    let fresh = json!({"kubeconfig": scene.kubeconfig()});
    scene.secret(source, "renewed", marked.clone(), renewed).await;
    scene.secret(source, "fresh", marked.clone(), fresh.clone()).await;
    scene.secret(source, "keyless", marked, json!({"value": "x"})).await;
    let by_default = json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"});
    scene.secret(source, "unselected", by_default, fresh).await;
    let hub = scene.reader().secret_selector("app=tool".parse().unwrap());
    hub.secret_keys(["re-kubeconfig", "kubeconfig"]).feed(Inventory::Secret, &scene.registry);
    let keyless = ("keyless", Some(Reason::SecretNotFound));
    scene.has_members([("renewed", READY), ("fresh", READY), keyless]).await;
}

#[tokio::test]
async fn ocm_clusters_use_their_accounts_token_with_the_right_to_that_name_alone() {
    const GROUP: &str = "cluster.open-cluster-management.io";
    let scene = Scene::new().await;
    let crd = scene.define(GROUP, "v1", "ManagedCluster", "Cluster").await;
    let (name, reader) = (scene.source.name(), scene.hub.user().await);
    let rules = json!([
        {"apiGroups": [GROUP], "resources": ["managedclusters"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["observer"], "verbs": ["list", "watch"]},
    ]);
    let rbac = "rbac.authorization.k8s.io";
    let (api, metadata) = (format!("{rbac}/v1"), json!({"name": name}));
    let role =
        json!({"apiVersion": api, "kind": "ClusterRole", "metadata": metadata, "rules": rules});
    scene.hub.apply(role).await;
    scene
        .hub
        .apply(json!({
            "apiVersion": api, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": reader.name()}],
        }))
        .await;
    let hub = Hub::new(connection(reader.kubeconfig()), quick()).ocm_account("observer");
    hub.feed(Inventory::Ocm, &scene.registry);

    let entry = scene
        .hub
        .apply(json!({
            "apiVersion": format!("{GROUP}/v1"), "kind": "ManagedCluster",
            "metadata": {"name": name, "labels": {"vendor": "Kind"}}, "spec": {},
        }))
        .await;
    scene.reports("the hub has not accepted it").await;
    scene.hub.patch(&entry, json!({"spec": {"hubAcceptsClient": true}})).await;
    scene.reports("it has no url").await;
    let reach = |ca: Option<String>| {
        let config =
            json!({"url": scene.server(), "caBundle": ca.map(|ca| BASE64_STANDARD.encode(ca))});
        json!({"spec": {"managedClusterClientConfigs": [config]}})
    };
    let data = |ca: &str| json!({"token": scene.user.token(), "ca.crt": ca});
    scene.secret(name, "observer", json!({}), data(&scene.ca())).await;
    scene.hub.patch(&entry, reach(None)).await;
    scene.has_members([(name, Some(Reason::SecretNotFound))]).await;
    assert!(scene.failure(name).contains(r#"create the ManagedServiceAccount "observer""#));

    let marked =
        json!({"authentication.open-cluster-management.io/is-managed-serviceaccount": "true"});
    scene.secret(name, "observer", marked.clone(), data(&scene.ca())).await;
    scene.has_members([(name, READY)]).await;
    assert_eq!(scene.label(name, "vendor").as_deref(), Some("Kind"));
    scene.secret(name, "observer", marked, data(&testkit::Authority::generate().pem())).await;
    scene.has_members([(name, Some(Reason::Unreachable))]).await;
    scene.hub.patch(&entry, reach(Some(scene.ca()))).await;
    scene.has_members([(name, READY)]).await;
    scene.hub.delete(&entry).await;
    scene.has_members([]).await;
    crd.remove().await;
}

#[tokio::test]
async fn a_cluster_api_cluster_joins_once_it_has_its_kubeconfig_and_its_control_plane() {
    let scene = Scene::new().await;
    scene.reader().feed(Inventory::ClusterApi, &scene.registry);
    scene.reports("does not serve clusters.cluster.x-k8s.io").await;
    let crd = scene.define("cluster.x-k8s.io", "v1beta2", "Cluster", "Namespaced").await;
    let mut entry =
        crd.object(scene.source.name(), "prod", json!({"controlPlaneRef": {"name": "prod"}}));
    entry["metadata"]["labels"] = json!({"tier": "prod"});
    let entry = scene.hub.apply(entry).await;
    scene.reports("it is being provisioned").await;
    scene.has_members([]).await;

    let initialized = |status: &str| json!({"phase": "Provisioned", "conditions": [{"type": "ControlPlaneInitialized", "status": status}]});
    scene.hub.patch_status(&entry, initialized("False")).await;
    scene.reports("its control plane is not initialized").await;
    scene.has_members([]).await;

    scene.hub.patch_status(&entry, initialized("True")).await;
    let data = json!({"value": scene.kubeconfig()});
    let secret = scene.secret(scene.source.name(), "prod-kubeconfig", json!({}), data).await;
    scene.has_members([("prod", READY)]).await;
    assert_eq!(scene.label("prod", "tier").as_deref(), Some("prod"));
    scene.hub.delete(&secret).await;
    scene.has_members([("prod", Some(Reason::SecretNotFound))]).await;
    scene.hub.delete(&entry).await;
    scene.has_members([]).await;
    crd.remove().await;
}

#[tokio::test]
async fn karmada_clusters_use_only_the_secrets_of_source_namespaces() {
    let scene = Scene::new().await;
    let crd = scene.define("cluster.karmada.io", "v1alpha1", "Cluster", "Cluster").await;
    let cluster = async |name: &str, spec: Value| {
        let metadata = json!({"name": name, "labels": {"region": "eu"}});
        let kind = "cluster.karmada.io/v1alpha1";
        scene
            .hub
            .apply(
                json!({"apiVersion": kind, "kind": "Cluster", "metadata": metadata, "spec": spec}),
            )
            .await
    };
    let push = |namespace: &str, name: &str, insecure: bool| {
        json!({
            "syncMode": "Push", "apiEndpoint": scene.server(), "insecureSkipTLSVerification": insecure,
            "secretRef": {"namespace": namespace, "name": name},
        })
    };
    let (source, token) = (scene.source.name(), scene.user.token());
    let whole = json!({"token": token, "caBundle": scene.ca()});
    scene.secret(source, "whole", json!({}), whole.clone()).await;
    scene.secret(source, "bare", json!({}), json!({"token": format!("{token}\n")})).await;
    scene.secret(scene.own.name(), "ours", json!({}), whole).await;
    // With a CA, client-go takes an address without a scheme for https.
    let mut bare = push(source, "whole", false);
    bare["apiEndpoint"] = json!(scene.server().trim_start_matches("https://"));
    cluster("push", bare).await;
    cluster("insecure", push(source, "bare", true)).await;
    cluster("no-ca", push(source, "bare", false)).await;
    cluster("greedy", push(scene.own.name(), "ours", false)).await;
    cluster("pull", json!({"syncMode": "Pull"})).await;
    scene.reader().feed(Inventory::Karmada, &scene.registry);
    let (no_ca, greedy) =
        (("no-ca", Some(Reason::SecretNotFound)), ("greedy", Some(Reason::NotAllowed)));
    scene.has_members([("push", READY), ("insecure", READY), no_ca, greedy]).await;
    scene.reports("Cluster pull is ignored: it lacks spec.apiEndpoint").await;
    assert_eq!(scene.label("push", "region").as_deref(), Some("eu"));

    scene.secret(source, "whole", json!({}), json!({"token": "wrong"})).await;
    scene
        .has_members([("push", Some(Reason::Unauthorized)), ("insecure", READY), no_ca, greedy])
        .await;
    crd.remove().await;
}

#[tokio::test]
async fn argo_cd_secrets_work_with_tokens_certificates_and_allowed_plugins() {
    let scene = Scene::new().await;
    let plugin = Plugin::running("echo \"$KUBERNETES_EXEC_INFO\" > info; cat credential");
    plugin.issue(json!({"token": scene.user.token()}));
    let entry = async |name: &str, server: &str, config: String, namespaces: &str| {
        let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "region": "eu"});
        let data =
            json!({"name": name, "server": server, "config": config, "namespaces": namespaces});
        scene.secret(scene.source.name(), &testkit::unique("cluster"), labels, data).await;
    };
    let with_ca = |mut config: Value| {
        config["tlsClientConfig"]["caData"] = json!(BASE64_STANDARD.encode(scene.ca()));
        config.to_string()
    };
    let (server, script) = (format!("{}/", scene.server()), plugin.user()["exec"]["args"].clone());
    let exec = |env: Value| {
        json!({"execProviderConfig": {
            "command": "sh", "args": script, "env": env, "apiVersion": V1,
            "provideClusterInfo": true, "config": {"clusterName": "told"},
        }})
    };
    let stranger = testkit::Authority::generate().client("stranger", "none");
    let certificate = json!({"tlsClientConfig": {
        "certData": BASE64_STANDARD.encode(stranger.certificate), "keyData": BASE64_STANDARD.encode(stranger.key),
    }});
    entry(
        "arn:aws:eks/prod",
        &server,
        with_ca(json!({"bearerToken": scene.user.token(), "username": null})),
        "a, b,",
    )
    .await;
    entry("plugin", &server, with_ca(exec(json!({"REGION": "eu"}))), "").await;
    entry("preload", &server, with_ca(exec(json!({"ENV": "x"}))), "").await;
    entry(
        "aws",
        &server,
        with_ca(json!({"awsAuthConfig": {"clusterName": "c", "roleARN": "r"}})),
        "",
    )
    .await;
    let (bare, token) = (server.trim_start_matches("https://"), scene.user.token());
    entry("bare", bare, with_ca(json!({"bearerToken": token})), "").await;
    let unverified = json!({"bearerToken": token, "tlsClientConfig": {"insecure": true}});
    entry("bare-unverified", bare, unverified.to_string(), "").await;
    entry("stranger", &server, with_ca(certificate), "").await;
    entry("garbled", &server, r#"{"tlsClientConfig": "hunter2"}"#.into(), "").await;
    scene.trusting(&plugin, &[], &["REGION"]).feed(Inventory::ArgoCd, &scene.registry);
    scene
        .has_members([
            ("arn-aws-eks-prod", READY),
            ("plugin", READY),
            ("bare", READY),
            ("bare-unverified", READY),
            ("preload", REFUSED),
            ("aws", REFUSED),
            // A client that sent no certificate would pass as anonymous.
            ("stranger", Some(Reason::Unauthorized)),
            ("garbled", REFUSED),
        ])
        .await;
    assert!(scene.registry.get("arn-aws-eks-prod").unwrap().namespaces().iter().eq(["a", "b"]));
    assert_eq!(scene.label("plugin", "region").as_deref(), Some("eu"));
    assert!(scene.failure("aws").contains(r#""argocd-k8s-auth" is not allowed"#));
    assert!(!scene.failure("garbled").contains("hunter2"));
    assert_eq!(plugin.runs(), 1);
    assert!(plugin.read("info").contains(r#""clusterName":"told""#));
}

#[tokio::test]
async fn cluster_profiles_use_the_first_known_provider_or_a_labelled_secret() {
    let scene = Scene::new().await;
    let crd =
        scene.define("multicluster.x-k8s.io", "v1alpha1", "ClusterProfile", "Namespaced").await;
    let plugin = Plugin::running(
        "echo \"$1 $FIXED $EXTRA\" > seen; echo \"$KUBERNETES_EXEC_INFO\" > info; cat credential",
    );
    plugin.issue(json!({"token": scene.user.token()}));
    let mut exec = plugin.user()["exec"].clone();
    (exec["env"], exec["provideClusterInfo"]) =
        (json!([{"name": "FIXED", "value": "ours"}]), json!(true));
    let providers = json!({"providers": [
        {"name": "first", "execConfig": exec, "profileSourcedCLIArgsPolicy": "Append", "profileSourcedEnvVarsPolicy": "AppendIfNotExists"},
        {"name": "second", "execConfig": {"command": "unlisted", "apiVersion": V1, "interactiveMode": "", "env": null}, "profileSourcedCLIArgsPolicy": null},
    ]});
    let extension = |name: &str, value| json!({"name": name, "extension": value});
    let cluster = json!({
        "server": scene.server().trim_start_matches("https://"),
        "certificate-authority": "ignored",
        "certificate-authority-data": BASE64_STANDARD.encode(scene.ca()),
        "extensions": [
            extension("client.authentication.k8s.io/exec", json!({"clusterName": "told"})),
            extension("clusterprofiles.multicluster.x-k8s.io/exec/additional-args", json!(["audience"])),
            extension("clusterprofiles.multicluster.x-k8s.io/exec/additional-envs", json!({"FIXED": "x", "EXTRA": "theirs"})),
        ],
    });
    let profile = async |name: &str, list: &str, providers: &[&str]| {
        let offers: Vec<_> =
            providers.iter().map(|name| json!({"name": name, "cluster": cluster})).collect();
        let entry = scene.hub.apply(crd.object(scene.source.name(), name, json!({}))).await;
        scene.hub.patch_status(&entry, json!({list: offers})).await;
    };
    profile("current", "accessProviders", &["second", "first"]).await;
    profile("earlier", "credentialProviders", &["first"]).await;
    profile("unlisted", "accessProviders", &["second"]).await;
    profile("pushed", "accessProviders", &["unknown"]).await;
    let hub = scene.trusting(&plugin, &["*"], &["FIXED", "EXTRA"]);
    let hub =
        hub.access_providers(AccessProviders::parse(providers.to_string().as_bytes()).unwrap());
    hub.feed(Inventory::ClusterProfile, &scene.registry);
    let pushed = async |reason| {
        scene
            .has_members([
                ("current", READY),
                ("earlier", READY),
                ("unlisted", REFUSED),
                ("pushed", reason),
            ])
            .await;
    };
    pushed(Some(Reason::SecretNotFound)).await;
    assert_eq!(plugin.read("seen"), "audience ours theirs\n");
    assert!(plugin.read("info").contains(r#""clusterName":"told""#));

    let secret = async |name, consumer| {
        let labels = json!({"x-k8s.io/cluster-profile": "pushed", "x-k8s.io/cluster-inventory-consumer": consumer});
        scene
            .secret(scene.source.name(), name, labels, json!({"Config": scene.kubeconfig()}))
            .await;
    };
    secret("for-another", "another").await;
    secret("for-us", "fleetwatch").await;
    pushed(READY).await;
    secret("again", "fleetwatch").await;
    pushed(Some(Reason::Conflict)).await;
    crd.remove().await;
}

#[test]
fn a_provider_file_may_leave_lists_and_values_unset() {
    let names = |text: &str| format!("{:?}", AccessProviders::parse(text.as_bytes()).unwrap());
    assert_eq!(names(r#"{"providers": null}"#), "[]");
    let unset =
        r#"{"providers": [{"name": "a", "execConfig": {"command": "c", "env": [{"name": "A"}]}}]}"#;
    assert_eq!(names(unset), r#"["a"]"#);
}

#[test]
fn a_malformed_provider_file_is_refused_without_quoting_values() {
    let fault = |text: &str| AccessProviders::parse(text.as_bytes()).unwrap_err().to_string();
    assert!(fault(r#"{"providers": [{"name": "a"}]}"#).contains("missing field `execConfig`"));
    let typed = fault(
        r#"{"providers": [{"name": "a", "execConfig": {"command": "c", "args": "hunter2"}}]}"#,
    );
    assert!(typed.contains("wrong type at line 1") && !typed.contains("hunter2"), "{typed}");
}
