//! An upgrade of the release, and the chart's optional values.

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::{Authority, Cluster, Kubectl, eventually_eq};

use super::{
    release::{NAMESPACE, Release},
    tour::settings,
};

pub(super) async fn check(release: &Release, member: &Cluster) -> Result<()> {
    let made = release.authority().await;
    release.install(&["--set=replicas=3"]).await?;
    ensure!(release.authority().await == made, "an upgrade has replaced the certificate");

    let hub = &release.hub;
    let (inventory, reader, authority) =
        (hub.namespace().await, hub.user().await, Authority::generate());
    let identity = authority.server(&[&format!("cluster-manager.{NAMESPACE}.svc")]);
    let secrets = [
        (
            json!({"namespace": NAMESPACE, "name": "own-tls"}),
            json!({"tls.crt": identity.certificate, "tls.key": identity.key}),
        ),
        (
            json!({
                "namespace": inventory.name(), "name": "listed",
                "labels": {"app": "vcluster"},
            }),
            json!({"config": member.kubeconfig().text()}),
        ),
    ];
    for (metadata, data) in secrets {
        hub.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        )
        .await;
    }
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "login"});
    let values = json!({
        "sources": ["member-cluster", "secret", "cluster-api", "karmada", "argocd", "cluster-profile", "ocm"],
        "secretSelector": "app in (vcluster, other)",
        "secretKeys": ["absent", "config"],
        "ocmAccount": "observer",
        "sourceNamespaces": [inventory.name(), NAMESPACE],
        "clusterProfileProviders": [{"name": "login", "execConfig": plugin}],
        "policy": {
            "allowGroups": ["core", "apps"], "allowSecrets": true,
            "execPlugins": [{"command": "login", "servers": ["https://*.test"]}],
        },
        "readers": {"subjects": [{"kind": "User", "name": reader.name()}], "extraGroups": ["example.com"]},
        "tls": {"existingSecret": "own-tls"},
        "service": {
            "type": "LoadBalancer", "sessionAffinity": "None",
            "annotations": {"example.com/internal": "true"},
        },
        "image": {"repository": "example.com/cluster-manager", "pullSecrets": ["pull"]},
        "bindAddress": "[::]",
        "readyTimeout": "1m30s",
        "auditLog": "-",
        "extraArgs": ["--max-watches=5000"],
        "extraEnv": [{"name": "AWS_REGION", "value": "eu-west-1"}],
        "extraVolumes": [{"name": "extra", "secret": {"secretName": "own-tls"}}],
        "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
        "serviceAccountAnnotations": {"example.com/role": "reader"},
        "podAnnotations": {"example.com/scrape": "true"},
        "podLabels": {"team": "platform"},
        "priorityClassName": "high",
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
    });
    release.install(&[&release.values(&values)?]).await?;

    let get = ["get", "service/cluster-manager", "-n", NAMESPACE];
    let affinity =
        hub.kubectl().run(get.into_iter().chain(["-ojsonpath={..sessionAffinity}"])).await;
    ensure!(affinity == "None", "the Service's affinity is {affinity:?}");

    let mut pod = release.stand_in().await;
    let account = Kubectl::new(release.files.write("account", pod.kubeconfig().text())?);
    let within = |resource| format!("watch {resource} --namespace={inventory}");
    let allowed = [
        &within("secrets"),
        "watch secrets --namespace=fleetwatch-system",
        "watch secrets/observer -A",
    ];
    let denied = ["list secrets -A", "update secrets/cluster-manager-tls -n fleetwatch-system"];
    account.has_rights(&allowed, &denied).await;
    // kubectl cannot ask about a resource that the hub does not serve.
    let own = format!("system:serviceaccount:{NAMESPACE}:cluster-manager");
    for (user, group, resource, namespace, expected) in [
        (own.as_str(), "cluster.x-k8s.io", "clusters", inventory.name(), true),
        (&own, "cluster.x-k8s.io", "clusters", "", false),
        (&own, "multicluster.x-k8s.io", "clusterprofiles", inventory.name(), true),
        (&own, "cluster.karmada.io", "clusters", "", true),
        (&own, "cluster.open-cluster-management.io", "managedclusters", "", true),
        (reader.name(), "example.com.read.fleetwatch.dev", "widgets", "", true),
    ] {
        let asked =
            json!({"verb": "watch", "group": group, "resource": resource, "namespace": namespace});
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
            "spec": {"user": user, "resourceAttributes": asked},
        });
        let answer = hub.create(review).await;
        ensure!(answer["status"]["allowed"] == expected, "{user} {asked} is not {expected}");
    }

    let namespace = member.namespace().await;
    member.apply(namespace.config_map("settings", "listed")).await;
    let target = json!({
        "apiVersion": "fleetwatch.dev/v1alpha1", "kind": "WatchTarget", "metadata": {"name": "values"},
        "spec": {"resources": [{"resource": "configmaps"}]},
    });
    hub.apply(&target).await;
    pod.ready().await;
    let kubectl = release.reader(pod.address("gateway"), &authority.pem(), reader.token())?;
    eventually_eq("the listed member's settings", "listed", || settings(&kubectl, &namespace))
        .await;
    hub.delete(&target).await;
    Ok(())
}
