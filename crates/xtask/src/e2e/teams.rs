//! The chart's `teams`: one user is in two of them, and their rights do not multiply.

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::eventually_eq;

use super::{Member, release::Release, tour::settings};

const REGIONS: [&str; 2] = ["europe", "america"];

pub(super) async fn check(release: &Release, members: &[Member; 2]) -> Result<()> {
    let (hub, mut namespaces) = (&release.hub, Vec::new());
    let user = hub.user().await;
    let values = json!({
        "passThrough": ["logs", "exec"],
        "teams": [
            {
                "name": "shop", "group": "system:serviceaccounts:default", "namespaces": ["shop"],
                "memberLabel": "region=europe", "passThrough": ["logs"],
            },
            {
                "name": "billing", "subjects": [{"kind": "User", "name": user.name()}],
                "namespaces": ["billing"], "memberLabel": "region=america",
            },
        ],
    });
    release.install(&[&release.values(&values)?]).await?;
    let mut pod = release.stand_in().await;
    pod.ready().await;
    for (member, region) in members.iter().zip(REGIONS) {
        for name in ["shop", "billing"] {
            let namespace = member.cluster.namespace_named(name).await;
            member.cluster.apply(namespace.config_map("settings", region)).await;
            namespaces.push(namespace);
        }
        release.join(member, &[&format!("--label=region={region}")]).await?;
    }
    let target = json!({
        "apiVersion": "fleetwatch.dev/v1alpha1", "kind": "WatchTarget", "metadata": {"name": "teams"},
        "spec": {"resources": [{"resource": "configmaps"}, {"resource": "pods"}]},
    });
    hub.apply(&target).await;
    hub.kubectl()
        .run(["wait", "watchtarget/teams", "--for=condition=Synced", "--timeout=90s"])
        .await;

    let kubectl = release.kubeconfig_for(&user, pod.address("gateway"), "shop").await?;
    for (namespace, region) in ["shop", "billing"].into_iter().zip(REGIONS) {
        eventually_eq("the team's settings", region, || settings(&kubectl, namespace)).await;
    }
    for (question, is_allowed) in [
        ("list pods --context=fleet/member-1", true),
        ("list pods --context=fleet/member-2", false),
        ("list pods --context=fleet/member-1 --namespace=billing", false),
        ("list pods --all-namespaces", false),
        ("get pods --subresource=log --context=fleet/member-1", true),
        ("get pods --subresource=log --namespace=billing", false),
        ("create pods --subresource=exec", false),
    ] {
        let answer = kubectl.output(["auth", "can-i"].into_iter().chain(question.split(' '))).await;
        let expected = if is_allowed { "yes" } else { "no" };
        ensure!(answer.stdout.starts_with(expected), "can-i {question}: {answer:?}");
    }
    for member in members {
        release.leave(member).await?;
    }
    hub.delete(&target).await;
    Ok(())
}
