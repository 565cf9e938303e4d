//! What an operator does after the install: join, watch, read and leave.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::json;
use testkit::{Kubectl, eventually, eventually_eq};

use super::{Member, release::Release};

pub(super) async fn take(release: &Release, members: &[Member], gateway: SocketAddr) -> Result<()> {
    let (hub, mut namespaces) = (&release.hub, Vec::new());
    for member @ Member { cluster, .. } in members {
        let namespace = cluster.namespace_named("tour").await;
        cluster.apply(namespace.config_map("settings", cluster.name())).await;
        namespaces.push(namespace);
        release.join(member, &["--label=tour=yes"]).await?;
    }
    let target = json!({
        "apiVersion": "fleetwatch.dev/v1alpha1", "kind": "WatchTarget", "metadata": {"name": "tour"},
        "spec": {"clusterSelector": {"matchLabels": {"tour": "yes"}}, "resources": [{"resource": "configmaps"}]},
    });
    hub.apply(&target).await;
    hub.kubectl()
        .run(["wait", "watchtarget/tour", "--for=condition=Synced", "--timeout=90s"])
        .await;

    let user = hub.user().await;
    let reader = release.reader(gateway, &release.authority().await, user.token())?;
    // A replica that does not write status may be a moment behind it.
    let is_refusal = |answer: &String| answer.contains("Forbidden");
    eventually("a user without the role to be refused", || settings(&reader, "tour"), is_refusal)
        .await;
    let user = hub.user().await;
    let bind =
        ["create", "clusterrolebinding", "tour", "--clusterrole=fleetwatch-reader", "--user"];
    hub.kubectl().run(bind.into_iter().chain([user.name()])).await;
    let reader = release.reader(gateway, &release.authority().await, user.token())?;

    for (at, member) in members.iter().enumerate() {
        let staying: Vec<_> = members[at..].iter().map(|member| member.cluster.name()).collect();
        eventually_eq("the fleet's settings", staying.join(" "), || settings(&reader, "tour"))
            .await;
        release.leave(member).await?;
    }
    hub.delete(&target).await;
    Ok(())
}

/// The value of each ConfigMap `settings` in a namespace, or else kubectl's error.
pub(super) async fn settings(reader: &Kubectl, namespace: &str) -> String {
    let select = "--field-selector=metadata.name=settings";
    let values = "--output=jsonpath={.items[*].data.value}";
    let output = reader.output(["get", "configmaps", "-n", namespace, select, values]).await;
    let mut values: Vec<_> = output.stdout.split(' ').collect();
    values.sort_unstable();
    if output.status.success() { values.join(" ") } else { output.stderr }
}
