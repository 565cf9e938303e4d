//! Credentials change under a running informer, which neither lists again nor misses an event.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use fleetwatch::{CacheState, ClusterRegistry, Kubeconfigs, Member, Reason};
use fleetwatch_tests::{connection, quick};
use serde_json::{Value, json};
use testkit::{
    Authority, Cluster, ControlPlane, Kubeconfig, PAGED, Rule, Scratch, eventually_eq, local,
    unique,
};

use crate::{
    plugin::Plugin,
    transport::username,
    witness::{Witness, reaches},
};

/// The ways in which a file gets new content.
const EDITS: [fn(&Path, &str); 3] = [rewrite, rename_over, swap_link];

fn rewrite(file: &Path, content: &str) {
    fs::write(file, content).expect("write");
}

/// Puts a link in the file's place, so that `swap_link` has one to work behind.
fn rename_over(file: &Path, content: &str) {
    swap_link(file, content);
    let draft = file.with_file_name(unique("draft"));
    symlink(data_link(file).join("content"), &draft)
        .and_then(|()| fs::rename(draft, file))
        .expect("rename");
}

/// As the kubelet updates a volume: only a link in the middle of the path changes.
fn swap_link(file: &Path, content: &str) {
    let (version, draft) =
        (file.with_file_name(unique("..version")), file.with_file_name(unique("..draft")));
    fs::create_dir(&version)
        .and_then(|()| fs::write(version.join("content"), content))
        .expect("write");
    symlink(version, &draft).and_then(|()| fs::rename(draft, data_link(file))).expect("swap");
}

fn data_link(file: &Path) -> PathBuf {
    file.with_added_extension("data")
}

fn registry_of(kubeconfig: &Kubeconfig) -> ClusterRegistry {
    let registry = ClusterRegistry::new(quick());
    registry.insert(Member::new("eu", connection(kubeconfig)));
    registry
}

async fn becomes(registry: &ClusterRegistry, user: &str) {
    let client = registry.get("eu").expect("the member").client();
    eventually_eq("the new credentials", Some(user.to_owned()), || async {
        username(&client).await.ok()
    })
    .await;
}

async fn watches_as(cluster: &Cluster, user: &str, namespace: &str) {
    let watches = cluster.requests().user(user).namespace(namespace).verb("watch");
    eventually_eq("a watch by the new user", 1, || async { watches.open() }).await;
}

#[tokio::test]
async fn a_token_in_a_kubeconfig_rotates_into_the_running_watch() {
    let (cluster, folder) = (local(PAGED).await, Scratch::new().unwrap());
    let namespace = cluster.namespace().await;
    let file = folder.write("config", cluster.kubeconfig().text()).unwrap();
    let registry = ClusterRegistry::new(quick());
    Kubeconfigs::new().named("eu", &file).feed(&registry);
    let mut witness = Witness::new(&registry, &cluster, &namespace).await;
    for edit in EDITS {
        let user = cluster.user().await;
        let _grant = user.grant(Rule::read("", "configmaps").within(&namespace)).await;
        edit(&file, &user.kubeconfig().text());
        witness.hears_a_write().await;
        watches_as(&cluster, user.name(), &namespace).await;
        witness.hears_a_write().await;
        // The user is about to be deleted.
        edit(&file, &cluster.kubeconfig().text());
        becomes(&registry, "admin").await;
    }
    assert_eq!(cluster.requests().namespace(&namespace).verb("list").count(), 1);
    assert_eq!(registry.problems(), []);
}

/// If only the health probe took up the new token, the member would look well while its watches failed.
#[tokio::test]
async fn a_watch_that_reconnects_uses_the_token_files_new_content() {
    let (cluster, folder) = (local(PAGED).await, Scratch::new().unwrap());
    let ((relay, kubeconfig), namespace) = (cluster.relay(), cluster.namespace().await);
    let file = folder.write("token", kubeconfig.token().unwrap()).unwrap();
    let registry = registry_of(&kubeconfig.with_user(json!({"tokenFile": file})));
    let mut witness = Witness::new(&registry, &cluster, &namespace).await;
    let mut previous = None;
    for edit in EDITS {
        let user = cluster.user().await;
        let grant = user.grant(Rule::read("", "configmaps").within(&namespace)).await;
        edit(&file, user.token());
        becomes(&registry, user.name()).await;
        let name = user.name().to_owned();
        if let Some((grant, _user)) = previous.replace((grant, user)) {
            grant.revoke().await;
        }
        relay.cut();
        witness.hears_a_write().await;
        watches_as(&cluster, &name, &namespace).await;
    }
}

#[tokio::test]
async fn a_refused_token_shows_in_the_state_until_it_is_replaced() {
    let (cluster, folder) = (local(PAGED).await, Scratch::new().unwrap());
    let namespace = cluster.namespace().await;
    let file = folder.write("config", cluster.kubeconfig().text()).unwrap();
    let registry = ClusterRegistry::new(quick());
    Kubeconfigs::new().named("eu", &file).feed(&registry);
    let mut witness = Witness::new(&registry, &cluster, &namespace).await;

    cluster.kubeconfig().with_token("revoked").write(&file);
    let error = reaches(&witness.informer, "eu", CacheState::Stale).await.unwrap();
    assert_eq!(error.reason(), Reason::Unauthorized);
    cluster.kubeconfig().write(&file);
    witness.hears_a_write().await;
}

#[tokio::test]
async fn a_token_file_that_is_cut_short_or_missing_leaves_the_last_good_token_in_use() {
    let (cluster, folder) = (local(PAGED).await, Scratch::new().unwrap());
    let (admin, namespace) = (cluster.kubeconfig(), cluster.namespace().await);
    let file = folder.write("token", admin.token().unwrap()).unwrap();
    let client = connection(&admin.with_user(json!({"tokenFile": file}))).client();
    let get = || {
        client.request_text(
            http::Request::get(format!("/api/v1/namespaces/{namespace}")).body(Vec::new()).unwrap(),
        )
    };
    get().await.unwrap();

    rewrite(&file, &admin.token().unwrap()[..10]);
    let requests = cluster.requests().namespace(&namespace);
    let was_refused = || async {
        get().await.unwrap();
        requests.all().iter().any(|request| request.status == Some(401))
    };
    eventually_eq("half the token to be tried", true, was_refused).await;
    // Half the token is still what was last read, so its refusal makes each request read the file.
    fs::remove_file(&file).unwrap();
    get().await.unwrap();
}

#[tokio::test]
async fn client_certificates_and_authorities_rotate_in_files() {
    let (mut plane, folder) = (ControlPlane::start().await, Scratch::new().unwrap());
    let ((relay, kubeconfig), namespace) = (plane.relay(), plane.namespace().await);
    let first = plane.client_ca().client("first", "system:masters");
    let ca = folder.write("ca.crt", plane.serving_ca().pem()).unwrap();
    let certificate = folder.write("client.crt", first.certificate).unwrap();
    let key = folder.write("client.key", first.key).unwrap();
    let kubeconfig = kubeconfig
        .with_cluster_field("certificate-authority-data", Value::Null)
        .with_cluster_field("certificate-authority", ca.to_str())
        .with_user(json!({"client-certificate": certificate, "client-key": key}));
    let registry = registry_of(&kubeconfig);
    let mut witness = Witness::new(&registry, &plane, &namespace).await;

    for edit in EDITS {
        let user = unique("user");
        let identity = plane.client_ca().client(&user, "system:masters");
        // Between these two edits the certificate and the key do not match.
        edit(&certificate, &identity.certificate);
        relay.cut();
        witness.hears_a_write().await;
        edit(&key, &identity.key);
        becomes(&registry, &user).await;
        relay.cut();
        witness.hears_a_write().await;
        watches_as(&plane, &user, &namespace).await;
    }

    plane.rotate_serving_ca(Authority::generate()).await;
    witness.cluster = Cluster::clone(&plane);
    witness.hears_a_write().await;
    relay.cut();
    let is_distrusted = || async {
        let error = reaches(&witness.informer, "eu", CacheState::Stale).await;
        error.is_some_and(|error| error.message().contains("certificate-authority"))
    };
    eventually_eq("the new certificate to be distrusted", true, is_distrusted).await;
    rewrite(&ca, &plane.serving_ca().pem());
    witness.hears_a_write().await;
}

/// A certificate that is fixed in the TLS configuration would never be renewed. This plugin does
/// not even say when its certificate expires, so only the server's refusal can tell.
#[tokio::test]
async fn a_plugins_certificate_is_renewed_when_it_expires() {
    let plane = ControlPlane::start().await;
    let ((relay, kubeconfig), namespace) = (plane.relay(), plane.namespace().await);
    let status = |user, seconds| {
        let identity =
            plane.client_ca().expiring_client(user, "system:masters", Duration::from_secs(seconds));
        json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key})
    };
    let plugin = Plugin::issuing(status("first", 6));
    let registry = registry_of(&kubeconfig.with_user(plugin.user()));
    becomes(&registry, "first").await;
    plugin.issue(status("second", 3600));
    let mut witness = Witness::new(&registry, &plane, &namespace).await;

    becomes(&registry, "second").await;
    witness.hears_a_write().await;
    relay.cut();
    witness.hears_a_write().await;
    watches_as(&plane, "second", &namespace).await;
    assert_eq!(plugin.runs(), 2);
}
